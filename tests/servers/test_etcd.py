"""A cluster whose etcd is restored from a backup."""

import shutil

import pytest

from lifecycle.model import names
from nodelife.sandbox.stage import staged
from tests.world import World


@pytest.mark.parametrize("has_passed_us", [True, False])
def test_what_happens_after_a_restore_is_served_and_the_gap_is_admitted(tmp_path, has_passed_us):
    def with_etcd_down(work):
        box.apiserver.kill()
        box.etcd.stop()
        work()
        box.etcd.start()
        box.apiserver.start()

    def restore():
        shutil.rmtree(data)
        backup.rename(data)

    def churn(times):
        for number in range(times):
            world.annotate(other, {"churn": str(number)})

    with staged(folder=tmp_path) as stage, World(stage) as world, stage.service(workers=1) as service:
        box, data, backup = stage.box, stage.box.folder / "etcd", tmp_path / "backup"
        node, other = world.nodes(2)
        with_etcd_down(lambda: shutil.copytree(data, backup))
        churn(100)
        world.wait_rows(forgotten := world.node(), "join", seconds=40)
        service.watchers[0].stop()

        with_etcd_down(restore)
        world.hold(node)
        churn(200 * has_passed_us)
        service.start()
        world.wait_for(node, names.DRAINED)
        world.wait_rows(forgotten, "delete")
        assert world.rows("nodes", "gap")[-1].reason.endswith("missing")
        assert len(world.rows(node, "hold")) == 1
