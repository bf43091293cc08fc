"""Just enough of a cluster's DNS: the Ready addresses of headless Services."""

import socket
import struct
import threading
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingUDPServer

from lifecycle.kube.api import Json
from tests.nodes import network

A, NO_SUCH_NAME = 1, 3


class Resolver(BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += length + 1
        addresses = self.addresses(*labels[:2]) if labels[2:] == ["svc", "cluster", "local"] else []
        answers = addresses if int.from_bytes(query[at + 1 : at + 3]) == A else []
        header = query[:2] + struct.pack("!5H", 0x8580 | (0 if addresses else NO_SUCH_NAME), 1, len(answers), 0, 0)
        records = (struct.pack("!3HIH", 0xC00C, A, 1, 1, 4) + socket.inet_aton(one) for one in answers)
        connection.sendto(header + query[12 : at + 5] + b"".join(records), self.client_address)

    def addresses(self, service, namespace):
        path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
        slices = self.server.api.items(path, Json, {"labelSelector": f"kubernetes.io/service-name={service}"})
        return [one["addresses"][0] for own in slices for one in own["endpoints"] or () if one["conditions"]["ready"]]


@contextmanager
def serving(api):
    with ThreadingUDPServer((network.CONTROL_PLANE, 53), Resolver) as server:
        server.api = api
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()
