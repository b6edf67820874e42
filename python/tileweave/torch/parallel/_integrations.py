"""What Trainer, Accelerate, PEFT and Transformers' own tensor parallelism are told of Tileweave.

Importing them takes seconds, so each is adapted when the program imports it. Nothing changes for a
model that is not sharded here, or a mesh of another backend.
"""
# Its classes are put in front of other packages' classes, whose methods mypy cannot see.
# mypy: disable-error-code="misc, attr-defined"

import functools
import importlib.abc
import importlib.util
import inspect
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from tileweave.torch import _operators
from tileweave.torch._arguments import FORMATS, autocast
from tileweave.torch.parallel._lockstep import on_all_ranks
from tileweave.torch.parallel._methods import place_of
from tileweave.torch.parallel._modules import mix_into
from tileweave.torch.parallel._saving import check_replicas, gathered, save_whole
from tileweave.torch.tensors._sharded import ShardedTensor


class _OneCopy:
    """An Accelerator whose processes all work on one copy of the model, and so on one batch."""

    num_processes = 1

    def prepare_model(self, model: nn.Module, *_: Any, **__: Any) -> Any:
        return super().prepare_model(model, device_placement=False, evaluation_mode=True)

    def prepare_data_loader(self, *args: Any, **kwargs: Any) -> Any:
        with (
            mock.patch.object(type(self), "process_index", 0),
            mock.patch.object(self.dataloader_config, "dispatch_batches", False),
        ):
            return super().prepare_data_loader(*args, **kwargs)

    def gather(self, tensor: Any) -> Any:
        return tree_map_only(Tensor, torch.atleast_1d, tensor)

    def gather_for_metrics(self, *args: Any, **kwargs: Any) -> Any:
        with mock.patch("accelerate.accelerator.gather_object", lambda own: own):
            return super().gather_for_metrics(*args, **kwargs)


class _ShardedTrainer:
    """Its checkpoints have whole tensors."""

    def get_total_train_batch_size(self, args: Any) -> int:
        return int(super().get_total_train_batch_size(args) // args.world_size)

    def save_model(self, output_dir: Any = None, _internal_call: bool = False) -> None:
        model, writes, save = self.model, self.args.should_save, super().save_model
        check_replicas(model, "save_model")
        state = model.state_dict()
        whole = gathered(state, writes, _saved_of(model, state))

        def write(folder: Any = None, state_dict: Any = None) -> None:
            type(self)._save(self, folder, state_dict=whole)

        # Trainer loads a checkpoint by the model's own names, in which experts are stacked.
        naming = {"save_original_format": False} if _internal_call else {}
        named = functools.partial(model.save_pretrained, **naming)
        with (
            mock.patch.object(self, "_save", write),
            mock.patch.object(model, "save_pretrained", named),
        ):
            _written_by_one(model, writes, lambda: save(output_dir, _internal_call))

    def _issue_warnings_after_load(self, result: Any) -> None:
        held, missing = self.model.state_dict(keep_vars=True), set(result.missing_keys)
        loaded = {id(x) for name, x in held.items() if name not in missing}
        unloaded = [name for name in missing if name in held and id(held[name]) not in loaded]
        if unloaded and result.unexpected_keys:
            raise RuntimeError(
                f"the checkpoint has {min(result.unexpected_keys)} but not {min(unloaded)}, and "
                "Trainer does not convert names; load its folder with tw.from_pretrained"
            )
        super()._issue_warnings_after_load(result)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        writes, save = self.args.should_save, super()._save_optimizer_and_scheduler
        whole = gathered(self.optimizer.state_dict(), writes)
        with mock.patch.object(self.optimizer, "state_dict", return_value=whole):
            _written_by_one(self.model, writes, lambda: save(output_dir))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Transformers 5.17 would load onto "cpu:0", which torch.load does not know."""
        with mock.patch.object(type(self.args), "device", torch.device("cpu")):
            super()._load_optimizer_and_scheduler(checkpoint)


def _written_by_one(model: nn.Module, writes: bool, write: Callable[[], None]) -> None:
    place = place_of(model)
    assert place is not None
    on_all_ranks(place, "saving", write if writes else lambda: None)


def _adapt_trainer(module: Any) -> None:
    create = module.Trainer.create_accelerator_and_postprocess

    @functools.wraps(create)
    def create_for_shards(trainer: Any) -> None:
        create(trainer)
        if (place := place_of(trainer.model)) is not None and place.size > 1:
            _take_over(trainer, place.size)
        elif place is not None and trainer.args.world_size == 1:
            mix_into(trainer, _ShardedTrainer)

    def check_new_model(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        model = call_model_init(trainer, *args, **kwargs)
        if (place := place_of(model)) is not None and place.size > 1:
            raise RuntimeError("give Trainer a sharded model as model=, not through model_init=")
        return model

    call_model_init = module.Trainer.call_model_init
    module.Trainer.create_accelerator_and_postprocess = create_for_shards
    module.Trainer.call_model_init = check_new_model


def _take_over(trainer: Any, ranks: int) -> None:
    args = trainer.args
    if ranks != dist.get_world_size() or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise RuntimeError(
            "Trainer needs a model that is sharded over all ranks, without FSDP or DeepSpeed: "
            "Accelerate has no device mesh on CPUs. Write a loop to add data parallelism"
        )
    if args.world_size != ranks or args.device.type != "cpu":
        raise RuntimeError(
            f"Trainer sees {args.world_size} of the {ranks} ranks, on {args.device}; pass "
            "use_cpu=True to TrainingArguments, and start the ranks with torchrun"
        )
    mix_into(trainer, _ShardedTrainer)
    mix_into(trainer.accelerator, _OneCopy)
    trainer.gather_function = trainer.accelerator.gather_for_metrics


def _saved_of(model: Any, state: dict[str, Any], **options: Any) -> list[Any]:
    """The tensors that `save_pretrained` stores. Of a PEFT model, those are few."""
    peft = sys.modules.get("peft")
    if peft is None or not isinstance(model, peft.PeftModel):
        return list(state.values())
    select = functools.partial(peft.get_peft_model_state_dict, model, state, **options)
    return [x for name in model.peft_config for x in select(adapter_name=name).values()]


def _adapt_peft(module: Any) -> None:
    save, prompt = module.PeftModel.save_pretrained, module.PeftModel.get_prompt

    @functools.wraps(save)
    def save_shards(model: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
        if (place := place_of(model)) is None:
            save(model, save_directory, *args, **kwargs)
            return
        names = list(inspect.signature(save).parameters)[2:]
        options = dict(zip(names, args, strict=False)) | kwargs
        embeddings = options.get("save_embedding_layers", "auto")
        select = functools.partial(_saved_of, model, save_embedding_layers=embeddings)
        save_whole(model, place, save_directory, options, functools.partial(save, model), select)

    @functools.wraps(prompt)
    def check_prompt(model: Any, *args: Any, **kwargs: Any) -> Any:
        made = prompt(model, *args, **kwargs)
        if not isinstance(made, Tensor) and (place := place_of(model)) and place.size > 1:
            raise RuntimeError(
                "prefix tuning makes the keys and values of all heads, but a rank's cache holds "
                "only its own; use prompt tuning or LoRA"
            )
        return made

    module.PeftModel.save_pretrained, module.PeftModel.get_prompt = save_shards, check_prompt


def _adapt_state_dicts(module: Any) -> None:
    """For `StateDictOptions(full_state_dict=True)`, which knows only PyTorch's own shards."""
    gather = module._gather_state_dict

    def gather_ours_too(state: Any, **options: Any) -> Any:
        ours = [x for x in tree_leaves(state) if isinstance(x, ShardedTensor)]
        return gather(gathered(state, only=ours) if ours else state, **options)

    module._gather_state_dict = gather_ours_too


class _FusedStyle:
    """For Transformers' "colwise" and "rowwise". Its DTensors stay; the products are ours."""

    is_column: bool

    def install_forward(self, module: Any, mesh: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = type(module) is nn.Linear and "forward" not in vars(module)
        result = super().install_forward(module, mesh, *args, **kwargs)
        if is_plain and mesh.ndim == 1 and dist.get_backend(mesh.get_group()) == "tileweave":
            where = (mesh.get_group().group_name, self.is_column, module.forward)
            module.forward = functools.partial(_fused_forward, module, *where)
        return result


def _fused_forward(layer: Any, group: str, is_column: bool, theirs: Any, x: Any) -> Any:
    weight, bias = layer.weight, layer.bias
    if type(x) is not Tensor or not hasattr(weight, "to_local") or weight.dtype not in FORMATS:
        return theirs(x)
    b, bias = weight.to_local().t(), bias.to_local() if hasattr(bias, "to_local") else bias
    if torch.is_autocast_enabled("cpu"):
        x, b = autocast(x), autocast(b)
    multiply = _operators.replicated_matmul if is_column else _operators.matmul_allreduce
    return multiply(x, b, bias, group)


def _adapt_styles(module: Any) -> None:
    for name in ("colwise", "rowwise"):
        if (style := getattr(module, "ALL_PARALLEL_STYLES", {}).get(name)) is not None:
            mix_into(style, _FusedStyle)
            style.is_column = name == "colwise"


_ADAPTERS = {
    "transformers.trainer": _adapt_trainer,
    "transformers.distributed.tensor_parallel": _adapt_styles,
    "peft.peft_model": _adapt_peft,
    "torch.distributed.checkpoint.state_dict": _adapt_state_dicts,
}


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self._awaited = _ADAPTERS.keys() - sys.modules.keys()

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self._awaited:
            return None
        others = (
            finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self
        )
        if (spec := next(filter(None, others), None)) is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                _ADAPTERS[name](module)

            loader.exec_module = execute_and_adapt
        return spec


sys.meta_path.insert(0, _AfterImport())
for _name in _ADAPTERS.keys() & sys.modules.keys():
    _ADAPTERS[_name](sys.modules[_name])
