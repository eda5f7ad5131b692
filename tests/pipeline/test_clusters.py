import pytest

from cubefactor.pipeline.jobs.clusters import queue_cluster
from cubefactor.pipeline.settings.jobs import Running


@pytest.mark.parametrize(("queue", "directive"), [("slurm", "#SBATCH"), ("pbs", "#PBS")])
def test_a_queued_worker_is_sent_to_a_scheduler_on_loopback(queue, directive):
    options = ("cores=8", "processes=2", "memory=16GB", "walltime=02:00:00")
    with queue_cluster(Running.parse({"jobqueue": queue, "jobqueue_options": options})) as cluster:
        script = cluster.job_script()
        listening = [socket.getsockname()[0] for socket in cluster.scheduler.http_server._sockets.values()]
    assert all(
        part in script
        for part in (directive, "02:00:00", "--nthreads 4", "--dashboard-address 127.0.0.1:0", "tcp://127.0.0.1:")
    )
    assert listening == ["127.0.0.1"]


def test_a_mistaken_queue_option_is_named(command, scene, tmp_path):
    queue = "--jobqueue", "slurm", "--jobqueue-options", "memory=1GB"
    assert "cores" in command("nmf", scene, "-k", 2, "-o", tmp_path, *queue, status=2).stderr
