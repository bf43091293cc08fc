"""Whom the API server takes the caller for."""

import functools

from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@functools.cache
def user_name(api: Api) -> str:
    """The empty string if it does not tell, as before Kubernetes 1.28 or behind some proxies."""
    try:
        review = api.create(REVIEWS, {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}, Json)
    except ApiError as error:
        if error.code not in (403, 404, 405):
            raise
        return ""
    return str(review["status"]["userInfo"].get("username", ""))
