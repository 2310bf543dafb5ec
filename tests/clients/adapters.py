"""Each client's own checkpointing code, behind the same three calls.

An adapter is made with a folder and a flat dict of weights, whose shardings are those to restore
into. `save` returns once the step is durable. `resume` gives the newest step and its weights, as a
restarted job gets them, and `parameters` gives them by the client's way to load no more than those.
"""

import dataclasses
import pathlib

import jax
import numpy as np
import stand_ins
from jax.sharding import NamedSharding, PartitionSpec

stand_ins.install()


def abstract(tree):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), tree)


class Adapter:
    keeps_layout = True
    has_saved_devices = False  # Whether the newest step was saved from those that are here.

    def __init__(self, folder, like, optimizer):
        self.folder, self.like, self.optimizer = pathlib.Path(folder), like, optimizer
        self.mesh = next(iter(like.values())).sharding.mesh

    def on_mesh(self, tree):
        """Replicates what is not on the mesh yet, such as the count of an optimizer."""
        whole = NamedSharding(self.mesh, PartitionSpec())

        def place(leaf):
            if isinstance(getattr(leaf, "sharding", None), NamedSharding):
                return leaf
            host = np.asarray(leaf, np.int32 if isinstance(leaf, int) else None)
            return jax.make_array_from_callback(host.shape, whole, host.__getitem__)

        return jax.tree.map(place, tree)


class MaxText(Adapter):
    def __init__(self, *args):
        super().__init__(*args)
        from maxtext.common import checkpointing

        self.code = checkpointing
        self.target = abstract(self.state(0, self.like))

    def state(self, step, weights):
        from flax.training.train_state import TrainState

        state = TrainState.create(apply_fn=None, params={"params": weights}, tx=self.optimizer)
        return self.on_mesh(state.replace(step=step))

    def _manager(self):
        return self.code.create_orbax_checkpoint_manager(str(self.folder), True, True, 1)

    def save(self, step, weights):
        with self._manager() as manager:
            assert self.code.save_checkpoint(manager, step, self.state(step, weights))

    def resume(self):
        with self._manager() as manager:
            restored, _ = self.code.load_state_if_possible(manager, None, "", "", 96, self.target)
        return int(restored["items"].step), restored["items"].params["params"]

    def parameters(self, step):
        path = f"{self.folder}/{step}/items"
        return self.code.load_params_from_path(path, self.target.params, 96)["params"]


class Tunix(Adapter):
    def __init__(self, *args):
        super().__init__(*args)
        stand_ins.skip_init("tunix")
        from tunix.sft.checkpoint_manager import CheckpointManager

        self.manager = lambda: CheckpointManager(str(self.folder))

    def _model(self, weights):
        from flax import nnx

        model = nnx.Dict({name: nnx.LoRAParam(value) for name, value in weights.items()})
        model["frozen"] = nnx.Param(self.on_mesh(np.ones(2, "float32")))
        optimizer = nnx.Optimizer(model, self.optimizer, wrt=nnx.Param)
        nnx.update(optimizer, self.on_mesh(nnx.state(optimizer)))
        return model, optimizer

    def save(self, step, weights):
        manager = self.manager()
        assert manager.save(step, *self._model(weights), force=True, custom_metadata={"at": step})
        manager.close()

    def resume(self):
        model, optimizer = self._model(self.like)
        step, metadata = self.manager().maybe_restore(model, optimizer)
        assert metadata == {"at": step}
        return step, {name: model[name].get_value() for name in self.like}

    def parameters(self, step):
        model, _ = self._model(self.like)
        self.manager().maybe_restore(model, step=step, restore_only_lora_params=True)
        return {name: model[name].get_value() for name in self.like}


class Keras(Adapter):
    keeps_layout = False  # It lays its variables out by rules of its own.

    def __init__(self, *args):
        super().__init__(*args)
        import keras

        @keras.saving.register_keras_serializable()
        class Holder(keras.Model):
            def __init__(self, shapes, name="holder", **kwargs):
                super().__init__(name=name, **kwargs)
                self.shapes = shapes
                self.held = [self.add_weight(shape, "zeros", name=key) for key, shape in shapes]
                self.built = True

            def get_config(self):
                return {"shapes": [[key, list(shape)] for key, shape in self.shapes]}

        grid = keras.distribution.DeviceMesh((jax.device_count(),), ["x"], jax.devices())
        layouts = keras.distribution.LayoutMap(grid)
        for name, value in self.like.items():
            layouts[f"/{name}$"] = (*value.sharding.spec, None, None)[: value.ndim]
        keras.distribution.set_distribution(
            keras.distribution.ModelParallel(layout_map=layouts, auto_shard_dataset=False)
        )
        self.keras = keras
        self.model = Holder([(name, value.shape) for name, value in self.like.items()])
        self.model.compile("sgd", "mse")
        self.model.optimizer.build(self.model.trainable_variables)

    def save(self, step, weights):
        for variable in self.model.held:
            variable.assign(weights[variable.name])
        callback = self.keras.callbacks.OrbaxCheckpoint(str(self.folder), max_to_keep=2)
        callback.set_model(self.model)
        callback.on_epoch_end(step)
        callback.wait_until_finished()
        callback.on_train_end()

    def resume(self):
        model = self.keras.saving.load_model(str(self.folder))
        step = max(int(each.name) for each in self.folder.iterdir() if each.name.isdecimal())
        return step, {variable.name: variable.value for variable in model.held}

    def parameters(self, step):
        for variable in self.model.held:
            variable.assign(self.like[variable.name])
        self.model.load_weights(str(self.folder))
        return {variable.name: variable.value for variable in self.model.held}


class Kauldron(Adapter):
    def __init__(self, *args):
        super().__init__(*args)
        from kauldron import kd

        self.kd = kd

    def _train_state(self, step, weights):
        state = self.kd.train.TrainState(
            step=step, params=weights, collections={}, opt_state=self.optimizer.init(weights)
        )
        return self.on_mesh(state)

    def _state(self, step, weights):
        from kauldron.data.iterators.noop_handler import NonCheckpointableIterator
        from kauldron.train.checkpoint_state import CheckpointState
        from kauldron.utils.chrono_utils import Chrono

        data = NonCheckpointableIterator(source=None, iter=iter(()))
        return CheckpointState(self._train_state(step, weights), Chrono(name="train"), data)

    def _checkpointer(self):
        return self.kd.ckpts.Checkpointer(workdir=self.folder, save_interval_steps=1)

    def save(self, step, weights):
        with self._checkpointer() as checkpointer:
            checkpointer.save(self._state(step, weights), step=step)

    def resume(self):
        with self._checkpointer() as checkpointer:
            state = checkpointer.restore(self._state(0, self.like), donate=False).train_state
        return int(state.step), state.params

    def parameters(self, step):
        from kauldron.checkpoints.partial_loader import SimpleCheckpointLoader

        with self._checkpointer() as evaluator:
            assert list(evaluator.iter_new_checkpoints(timeout=0)) == [step]
            state = evaluator.restore(self._train_state(0, self.like), step=step, donate=False)
        if jax.process_count() == 1 and self.has_saved_devices:
            with SimpleCheckpointLoader(workdir=self.folder, step=step) as loader:
                np.testing.assert_equal(
                    jax.device_get(loader.transform(self._train_state(0, self.like)).params),
                    jax.device_get(state.params),
                )
        return state.params


class Gemma(Adapter):
    def __init__(self, *args):
        super().__init__(*args)
        from gemma.gm.ckpts import _checkpoint

        self.code = _checkpoint

    def save(self, step, weights):
        self.code.save_params(weights, self.folder / str(step), wait_until_finished=True)

    def resume(self):
        step = max(int(each.name) for each in self.folder.iterdir() if each.name.isdecimal())
        return step, self.code.load_params(self.folder / str(step), params=self.like, donate=False)

    def parameters(self, step):
        """Out of a step of Kauldron's, which trains Gemma."""
        _, weights = self.resume()
        run = self.folder.with_name(f"{self.folder.name}-kauldron")
        if not (path := run / f"checkpoints/ckpt_{step}").exists():
            Kauldron(run, self.like, self.optimizer).save(step, weights)
        return self.code.load_params(path, params=self.like, donate=False)


@dataclasses.dataclass
class Client:
    adapter: type
    distribution: str


CLIENTS = {
    "MaxText": Client(MaxText, "maxtext"),
    "Tunix": Client(Tunix, "google-tunix"),
    "Keras": Client(Keras, "keras"),
    "Kauldron": Client(Kauldron, "kauldron"),
    "Gemma": Client(Gemma, "gemma"),
}
