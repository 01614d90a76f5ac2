"""The ensemble as a caller in another language meets it: plain gRPC stubs."""

import itertools
import re
import sys
import time

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from adsight.ads import ONE_PIXEL_GIF
from adsight.bundle import open_bundle
from adsight.ensemble import PUBLIC_OUTPUT_NAMES, describe_steps
from adsight.settings import Settings
from adsight.triton.repository import write_repository
from helpers import RECTANGLE, ROOT, metric, run

STEPS = describe_steps(open_bundle().shapes)


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def request(*images, outputs=(), model="adsight"):
    image = {"name": "image", "datatype": "BYTES", "shape": [len(images), 1], "contents": {"bytes_contents": images}}
    return service_pb2.ModelInferRequest(model_name=model, inputs=[image], outputs=[{"name": name} for name in outputs])


def executions(stub):
    statistics = stub.ModelStatistics(service_pb2.ModelStatisticsRequest())
    return {model.name: model.inference_count for model in statistics.model_stats}


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder): path.read_text() for path in files}


def test_the_tracked_repository_is_current(tmp_path):
    write_repository(tmp_path, Settings())
    assert files_in(ROOT / "model_repository") == files_in(tmp_path), "run `adsight-export repository`"


def test_the_steps_form_a_chain():
    for before, after in itertools.pairwise(STEPS):
        assert set(before.outputs) & set(after.inputs)


def test_naming_no_outputs_gives_them_all(stub):
    names = {each.name for each in stub.ModelInfer(request(RECTANGLE.read_bytes())).outputs}
    assert names == {*PUBLIC_OUTPUT_NAMES, "status", "explain_status"}


@pytest.mark.parametrize("output", PUBLIC_OUTPUT_NAMES)
def test_an_output_can_be_asked_for_alone_and_later_steps_are_skipped(stub, output):
    before = executions(stub)
    assert [each.name for each in stub.ModelInfer(request(RECTANGLE.read_bytes(), outputs=[output])).outputs] == [
        output
    ]
    last = next(index for index, step in enumerate(STEPS) if output in [each.name for each in step.outputs])
    after = executions(stub)
    assert [step.name for step in STEPS[last + 1 :] if after[step.name] != before[step.name]] == []


def test_one_request_may_hold_several_ads(stub, expected):
    answer = stub.ModelInfer(request(*(path.read_bytes() for path in expected), outputs=["aesthetic"]))
    scores = np.frombuffer(answer.raw_output_contents[0], np.float32)
    assert scores == pytest.approx([result.scores.aesthetic for result in expected.values()], abs=1e-4)


def test_the_documented_plain_call_works(server, tmp_path):
    program = re.search(r"```python\n(import grpc.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)[1]
    assert "adsight" not in re.findall(r"(?:import|from) (\w+)", program)
    finished = run(sys.executable, "-c", program.replace("127.0.0.1:8001", server.address), cwd=ROOT)
    assert finished.returncode == 0, finished.stderr
    assert " [70.0, 58.0, 410.0, 142.0]" in finished.stdout


def tensor(name, datatype, shape, **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents}


GOOD_IMAGE = tensor("image", "BYTES", [1, 1], bytes_contents=[RECTANGLE.read_bytes()])
ONE_PLACEMENT = tensor("placement", "BYTES", [1, 1], bytes_contents=[b"meta-feed"])


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        ("adsight", []),
        ("adsight", [tensor("image", "BYTES", [1, 1], bytes_contents=[b"no image"])]),
        ("adsight", [tensor("image", "FP32", [1, 1], fp32_contents=[1])]),
        ("adsight", [tensor("image", "BYTES", [1, 2], bytes_contents=[b"a", b"b"])]),
        ("adsight", [tensor("image", "BYTES", [9, 1], bytes_contents=[b"a"] * 9)]),
        ("adsight", [tensor("image", "BYTES", [33, 1], bytes_contents=[ONE_PIXEL_GIF] * 33)]),
        ("adsight", [tensor("image", "BYTES", [8, 1], bytes_contents=[ONE_PIXEL_GIF] * 9)]),
        ("adsight", [tensor("image", "BYTES", [9, 1], bytes_contents=[ONE_PIXEL_GIF] * 9), ONE_PLACEMENT]),
        ("adsight", [tensor("image", "BYTES", [2, 1], bytes_contents=[b"a"])]),
        ("adsight", [GOOD_IMAGE, tensor("boxes", "FP32", [1, 1, 4], fp32_contents=[0, 0, 9, 9])]),
        ("adsight", [GOOD_IMAGE, tensor("boxes", "FP32", [1, 1, 3], fp32_contents=[0, 0, 9])]),
        ("preprocess", [tensor("image", "INT32", [1, 1], int_contents=[1])]),
        ("detector", [tensor("canvas", "UINT8", [1, 1, 1, 3], uint_contents=[0, 0, 0])]),
        ("fusion", [tensor("frame", "FP32", [1, 6], fp32_contents=[0] * 6)]),
    ],
)
def test_a_wrong_request_gets_an_error_without_a_path(stub, model, inputs):
    with pytest.raises(grpc.RpcError) as caught:
        stub.ModelInfer(service_pb2.ModelInferRequest(model_name=model, inputs=inputs), timeout=20)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert not re.search(r"/\w|Traceback", caught.value.details())
    assert stub.ModelInfer(request(RECTANGLE.read_bytes())).outputs


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("RepositoryModelUnload", service_pb2.RepositoryModelUnloadRequest(model_name="ssat")),
        ("RepositoryModelLoad", service_pb2.RepositoryModelLoadRequest(model_name="ssat")),
        ("SystemSharedMemoryStatus", service_pb2.SystemSharedMemoryStatusRequest()),
        ("TraceSetting", service_pb2.TraceSettingRequest()),
        ("LogSettings", service_pb2.LogSettingsRequest()),
    ],
)
def test_the_control_apis_are_closed(stub, call, message):
    with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
        getattr(stub, call)(message)


def test_metrics_count_scores_errors_batches_and_latency(server, client, stub):
    growth = {
        r'adsight_errors_total{code="unreadable_image",step="preprocess"}': 2,
        r'adsight_score_count{.*score="memory"}': 2,
        r'adsight_batch_size_sum{step="detector"}': 3,
    }
    before = {pattern: metric(server, pattern) for pattern in growth}
    client.score_many([b"broken"])
    stub.ModelInfer(request(RECTANGLE.read_bytes(), b"broken", RECTANGLE.read_bytes(), outputs=["memory", "status"]))
    assert {pattern: metric(server, pattern) - before[pattern] for pattern in growth} == growth
    assert metric(server, r'nv_inference_request_summary_us{model="adsight".*quantile="0.99"}') > 0


def test_a_stream_is_answered_and_may_be_abandoned(stub, expected):
    requests = [request(RECTANGLE.read_bytes(), outputs=["memory"])] * 20
    answers = [each.infer_response.raw_output_contents[0] for each in stub.ModelStreamInfer(iter(requests))]
    assert np.frombuffer(b"".join(answers), np.float32) == pytest.approx(
        [expected[RECTANGLE].scores.memory] * 20, abs=1e-4
    )
    abandoned = stub.ModelStreamInfer(iter(requests))
    next(abandoned)
    abandoned.cancel()
    assert stub.ModelInfer(requests[0]).outputs


def test_cancelled_calls_do_no_harm(stub, client, expected):
    for pause_s in np.random.default_rng(0).uniform(0, 0.004, 1000):
        call = stub.ModelInfer.future(request(b"fails fast, so that the answer races the cancellation"))
        time.sleep(pause_s)
        call.cancel()
    assert client.score(RECTANGLE) == expected[RECTANGLE]


def test_an_oversized_request_is_refused_at_the_gate(stub):
    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        stub.ModelInfer(request(bytes(70 * 2**20)))
