"""`trace` against Cloudflare's head, seen through forward hooks: as it is, and with one bug planted at a time."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import clef_cli
from tests.support.peers import release_module
from tests.support.running import clef, read_lines
from tests.support.workloads import FLASH, TICKET, write_model, write_records

SMALL = {"hidden_size": 96, "width": 64, "routing_layers": 2, "layers": 4, "heads": 4, "feedforward": 128}
VOCABULARY = 500


class Port:
    """Cloudflare's head in float32, with what it is given held where a bug can be planted."""

    def __init__(self, folder, weights):
        with torch.device("meta"):
            self.head = release_module().JointSchemaHead(**json.loads((folder / "joint_head_config.json").read_text()))
        self.head.load_state_dict(weights, assign=True)
        self.table = load_file(folder / "model-00001-of-00001.safetensors")["lm_head.weight"].float()
        self.change_question = lambda question: question

    @torch.inference_mode()
    def stages(self, row, hidden):
        head, release, seen, parts = self.head.eval(), release_module(), {}, {}

        def output(name):
            return lambda _, __, out: seen.setdefault(name, []).append(out[0] if isinstance(out, tuple) else out)

        def first_input(name):
            return lambda _, inputs: seen.setdefault(name, []).append(inputs[0])

        hooks = [
            module.register_forward_hook(output(name))
            for name, module in head.named_modules()
            if name in ("hidden_norm", "memory_projection", "field_norm", "option_norm")
            or name.split(".")[2:] in (["attention"], ["self_attn"], ["multihead_attn"])
            or ("layers." in name and name.count(".") == 1)
        ]
        inputs_of = {
            "question_means": head.question_projection,
            "option_means": head.option_context_projection,
            "lexical": head.option_lexical_projection,
            "options": head.evidence_layers[0],
            "fields": head.layers[0],
        }
        hooks += [module.register_forward_pre_hook(first_input(name)) for name, module in inputs_of.items()]
        questions = tuple(self.change_question(release.EncodedQuestion(**question)) for question in row["questions"])
        ids, record = torch.tensor([row["input_ids"]]), release.EncodedRecord(tuple(row["input_ids"]), questions, "")
        [logits] = head(hidden[None], ids, torch.ones_like(ids), [record], self.table)
        for hook in hooks:
            hook.remove()
        gate, head.residual_gate = head.residual_gate, torch.nn.Parameter(torch.tensor(-torch.inf))
        [prior] = head(hidden[None], ids, torch.ones_like(ids), [record], self.table)
        head.residual_gate = gate
        parts["question_spans"] = [question.question_span for question in questions]
        parts["option_spans"] = [span for question in questions for span in question.option_spans]
        parts["types"] = [question.question_type for question in questions]
        seen |= {"logits": logits, "prior": prior, "hidden": [hidden], "input_ids": [ids]}
        return {name: torch.cat(found) for name, found in seen.items()} | {k: torch.tensor(v) for k, v in parts.items()}


def tanh_gelu_in_the_evidence_layers(port):
    for layer in port.head.evidence_layers:
        layer.feedforward[1] = torch.nn.GELU("tanh")


def tanh_gelu_in_the_field_layers(port):
    for layer in port.head.layers:
        layer.activation = partial(torch.nn.functional.gelu, approximate="tanh")


def a_norm_epsilon_of_1e_3(port):
    for module in port.head.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.eps = 1e-3


def spans_one_token_late(port):
    port.change_question = lambda q: replace(
        q, question_span=np.add(q.question_span, 1).tolist(), option_spans=np.add(q.option_spans, 1).tolist()
    )


def sysones_type_numbers(port):
    port.change_question = lambda q: replace(q, question_type=(2, 0, 1)[q.question_type])


def the_input_embeddings_for_lm_head(port):
    port.table = 0.02 * torch.randn(port.table.shape, generator=torch.Generator().manual_seed(0))


def a_normalised_memory_in_the_field_layers(port):
    for layer in port.head.layers:
        layer.register_forward_pre_hook(lambda _, x: (x[0], torch.nn.functional.layer_norm(x[1], x[1].shape[-1:])))


def no_clamp_on_the_scales(port):
    for scale in (port.head.prior_logit_scale, port.head.joint_logit_scale):
        scale.clamp = lambda scale=scale, **_: scale


# The first divergent stage with all stages dumped, and without the integers.
BUGS = {
    tanh_gelu_in_the_evidence_layers: ("evidence_layers.0", None),
    tanh_gelu_in_the_field_layers: ("layers.0", None),
    a_norm_epsilon_of_1e_3: ("hidden_norm", None),
    spans_one_token_late: ("question_spans", "question_means"),
    sysones_type_numbers: ("types", "fields"),
    the_input_embeddings_for_lm_head: ("lexical", None),
    a_normalised_memory_in_the_field_layers: ("layers.0.multihead_attn", None),
    no_clamp_on_the_scales: ("prior", None),
}


@pytest.fixture(scope="module", params=[SMALL, FLASH], ids=["small", "release-sized"])
def traced(request, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("traced"), np.random.default_rng(0)
    write_model(folder, request.param, VOCABULARY, rng)
    records = write_records(folder, [(2, (20, 60), TICKET)], request.param["hidden_size"], VOCABULARY, rng)
    weights = {name: tensor.float() for name, tensor in load_file(folder / "joint_head.safetensors").items()}
    model = clef_cli.load_model(folder)

    def trace(plant, to, left_out=()):
        plant(port := Port(folder, weights))
        for number, row in enumerate(read_lines(records), 1):
            stages = port.stages(row, torch.from_numpy(np.load(folder / row["hidden"])))
            save_file({k: v.contiguous() for k, v in stages.items() if k not in left_out}, to / f"{number}.safetensors")
        return clef_cli.trace(records, model, against=to)

    return trace, records


def test_the_unchanged_head_passes_every_stage(traced, tmp_path):
    trace, records = traced
    result = trace(lambda _: None, tmp_path)
    assert (result["first_divergent"], result["not_dumped"]) == (None, [])
    clef("trace", records, "--against", tmp_path, "--report", tmp_path / "report.html")
    assert "Error by stage" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_named_at_its_first_stage(traced, tmp_path, plant):
    (trace, _), (first, without_integers) = traced, BUGS[plant]
    result = trace(plant, tmp_path)
    assert result["first_divergent"] == first
    if without_integers:
        assert (
            trace(plant, tmp_path, ("question_spans", "option_spans", "types"))["first_divergent"] == without_integers
        )
