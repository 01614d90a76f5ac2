"""Turns a PyTorch module into a stored graph (see `adsight.runtimes.precision` for the format)."""

import json
import logging
import warnings

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from onnx import helper, numpy_helper
from torch import nn

from adsight.ensemble import Step, Tensors
from adsight.errors import AdsightError
from adsight.runtimes.precision import CHANNELS_SUFFIX, INT4_SUFFIX, RANGES_KEY, STEP_SUFFIX, STORED_SUFFIX
from adsight_export.calibration import Calibration

OPSET = 21


def export_graph(network: nn.Module, step: Step, sample: Tensors, calibration: Calibration) -> onnx.ModelProto:
    """`sample` holds one ad's inputs."""
    model = _trace(network, step, sample)
    learnt = {name: value.numpy() for name, value in network.state_dict().items() if value.is_floating_point()}
    model = _simplify(model, set(learnt))
    _attach_weights(model.graph, learnt)
    _strip_provenance(model.graph)
    helper.set_model_props(model, {RANGES_KEY: json.dumps(calibration.ranges(step.name))})
    for name, channels in calibration.channels(step.name).items():
        model.graph.initializer.append(numpy_helper.from_array(channels.astype(np.float16), name + CHANNELS_SUFFIX))
    onnx.checker.check_model(model, full_check=True)
    for output in model.graph.output:
        if not output.type.tensor_type.shape.dim[0].dim_param:
            raise AdsightError(f"{step.name}'s output {output.name} was exported with a fixed batch size")
    return model


def _trace(network: nn.Module, step: Step, sample: Tensors) -> onnx.ModelProto:
    # An example of one would fix the batch size.
    inputs = tuple(torch.from_numpy(sample[tensor.name].repeat(3, axis=0)) for tensor in step.inputs)
    batch, shapes = torch.export.Dim("batch"), torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {0: batch}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            inputs,
            input_names=[tensor.name for tensor in step.inputs],
            output_names=[tensor.name for tensor in step.outputs],
            dynamic_shapes=shapes.dynamic_shapes(network, inputs),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program
    return program.model_proto


def _simplify(model: onnx.ModelProto, learnt: set[str]) -> onnx.ModelProto:
    """Optimises with the weights as inputs, so that none is folded away or loses its name."""
    graph = model.graph
    for tensor in [tensor for tensor in graph.initializer if tensor.name in learnt]:
        graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        graph.initializer.remove(tensor)
    return onnxscript.optimizer.optimize(model)


def _attach_weights(graph: onnx.GraphProto, learnt: dict[str, np.ndarray]) -> None:
    for value in [value for value in graph.input if value.name in learnt]:
        graph.input.remove(value)
    for name, values in learnt.items():
        if name + STEP_SUFFIX in learnt:
            _attach_in_4_bits(graph, name, values, learnt[name + STEP_SUFFIX])
    for name, values in learnt.items():
        if name + STEP_SUFFIX in learnt:
            continue
        if np.abs(values).max() > np.finfo(np.float16).max:
            raise AdsightError(f"weight {name} does not fit in FP16")
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float16), name + STORED_SUFFIX))
        graph.node.insert(0, helper.make_node("Cast", [name + STORED_SUFFIX], [name], to=onnx.TensorProto.FLOAT))


def _attach_in_4_bits(graph: onnx.GraphProto, name: str, matrix: np.ndarray, steps: np.ndarray) -> None:
    group = matrix.shape[1] // steps.shape[1]
    exact = matrix / steps.repeat(group, axis=1)
    integers = exact.round().astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    if np.abs(integers.astype(np.float32) - exact).max() > 0.01:
        raise AdsightError(f"weight {name} does not lie on its 4-bit grid")
    graph.initializer.append(numpy_helper.from_array(integers, name + INT4_SUFFIX))
    inputs = [name + INT4_SUFFIX, name + STEP_SUFFIX]
    graph.node.insert(0, helper.make_node("DequantizeLinear", inputs, [name], axis=1, block_size=group))


def _strip_provenance(graph: onnx.GraphProto) -> None:
    """The exporter attaches stack traces, with the paths of the machine that ran it."""
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
        part.doc_string = ""
