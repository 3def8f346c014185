import json
import random
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image

from uda.adapt import Trained, adapt, evaluate, score, train
from uda.adapt.training.loop import Trainer
from uda.images import InputError, RunError, open_images
from uda.models.heads import BottleneckHead


def weights(result):
    return (result.run / "model.safetensors").read_bytes()


def accuracy(run, labelled, **options):
    trained = Trained.load(run, **options)
    records = list(trained.records(open_images(labelled, labels=True)))
    return sum(trained.metadata.classes[r.outputs.probabilities.argmax()] == r.label for r in records) / len(records)


@pytest.fixture(params=["frozen", "scratch"])
def quick(request, tiny_backbone):
    return {"steps": 12, "batch_size": 8} | (
        tiny_backbone() if request.param == "frozen" else {"backbone": "small-cnn"}
    )


def test_the_same_seed_gives_the_same_weights_and_another_does_not(patterns, quick):
    first, again, other = (adapt(patterns.source, patterns.target, seed=seed, **quick) for seed in (3, 3, 4))
    assert weights(first) == weights(again) != weights(other)


def test_shuffling_the_targets_class_folders_changes_nothing(patterns, quick):
    chance = random.Random(0)
    for file in patterns.labelled.glob("*/*"):
        folder = Path("shuffled", chance.choice(["across", "down", "rings"]))
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"{chance.random()}.png")
    results = [adapt(patterns.source, target, **quick) for target in (patterns.labelled, "shuffled", patterns.target)]
    assert len({weights(result) for result in results}) == 1
    assert len({(result.lsd, result.estimated_accuracy, result.verdict) for result in results}) == 1


def test_a_cold_cache_gives_the_weights_of_a_warm_one(patterns, finished, tiny_backbone, monkeypatch):
    warm = adapt(patterns.source, patterns.target, steps=100, **tiny_backbone())
    monkeypatch.setenv("UDA_CACHE", "cold")
    assert weights(adapt(patterns.source, patterns.target, steps=100, **tiny_backbone())) == weights(warm)


def test_adapting_beats_not_adapting(finished, patterns):
    after, before = (accuracy(finished.run, patterns.labelled, source_only=flag) for flag in (False, True))
    assert after >= 0.95
    assert after >= before + 0.05


def test_train_gives_the_model_that_adapt_compares_with(patterns, quick):
    baseline = Trained.load(adapt(patterns.source, patterns.target, **quick).run, source_only=True)
    alone = Trained.load(train(patterns.source, **quick).run)
    baseline.network.head.confidence = alone.network.head.confidence = None  # only one of them has seen the target
    torch.testing.assert_close(baseline.network.state_dict(), alone.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("tune", "moved"), [("head", set()), (1, {"layer4"}), (2, {"layer3", "layer4"})])
def test_only_the_chosen_blocks_move(patterns, tiny_backbone, tune, moved):
    options = tiny_backbone("test_resnet")
    result = train(patterns.source, tune=tune, steps=5, batch_size=8, **options)
    start = safetensors.torch.load_file(options["backbone_weights"])
    end = Trained.load(result.run).network.backbone.model.state_dict()
    assert {name.split(".")[0] for name in end if not torch.equal(end[name], start[name])} == moved


def test_the_callers_random_generator_is_left_alone(patterns, quick):
    state = torch.get_rng_state()
    score(adapt(patterns.source, patterns.target, **quick).run)
    assert torch.equal(torch.get_rng_state(), state)


def test_one_image_a_class_and_a_target_of_one_image(patterns, quick):
    for name in ("across", "down"):
        Path("few", name).mkdir(parents=True)
        shutil.copy(next((patterns.source / name).iterdir()), Path("few", name))
    Path("few", "empty").mkdir()
    result = adapt("few", next(patterns.target.iterdir()), **quick)
    assert Trained.load(result.run).metadata.classes == ["across", "down"]
    assert result.verdict != "improved"
    assert result.estimated_accuracy.high - result.estimated_accuracy.low > 0.5


def test_a_thousand_classes(patterns, tiny_backbone):
    for label in range(1000):
        Path("many", str(label)).mkdir(parents=True)
        Image.new("RGB", (8, 8), (label % 10 * 25, label // 10 % 10 * 25, label // 100 * 25)).save(
            f"many/{label}/0.png"
        )
    result = adapt("many", patterns.target, steps=5, **tiny_backbone())
    assert Trained.load(result.run).metadata.classes == [str(label) for label in range(1000)]


def test_several_sources_merge_by_class_name(patterns, finished, tiny_backbone):
    for index, file in enumerate(sorted(patterns.source.glob("*/*"))):
        folder = Path("ab"[index >= 30], file.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
    assert weights(adapt(["b", "a"], patterns.target, steps=100, **tiny_backbone())) == weights(finished.result)


def test_unreadable_images_are_listed_and_change_nothing(patterns, finished, tiny_backbone):
    shutil.copytree(patterns.target, "target")
    Path("target", "page.jpg").write_text("<html>")
    result = adapt(patterns.source, "target", steps=100, **tiny_backbone())
    assert [entry["file"] for entry in json.loads((result.run / "skipped.json").read_text())] == ["target/page.jpg"]
    assert result.skipped == 1
    assert weights(result) == weights(finished.result)


def test_a_finished_run_is_replaced_only_on_request_and_only_by_a_whole_one(patterns, finished, tiny_backbone):
    run = Path(shutil.copytree(finished.run, "run"))
    files = {file.name: file.read_bytes() for file in run.iterdir()}
    with pytest.raises(InputError, match="--overwrite"):
        train(patterns.source, out=run, **tiny_backbone())
    with pytest.raises(InputError, match="Unknown backbone"):
        train(patterns.source, out=run, overwrite=True, backbone="nonesuch")
    assert {file.name: file.read_bytes() for file in run.iterdir()} == files
    train(patterns.source, out=run, overwrite=True, steps=5, **tiny_backbone())
    assert not (run / "model.onnx").exists()
    assert not (run / "source-only.safetensors").exists()


def test_someone_elses_folder_is_never_used_as_a_run(patterns):
    with pytest.raises(InputError, match="not a run folder"):
        train(patterns.source, out=patterns.target, overwrite=True)


def test_a_diverging_run_does_not_look_finished_nor_fall_back_to_the_one_before(patterns, tiny_backbone):
    train(patterns.source, steps=5, **tiny_backbone())
    with pytest.raises(RunError, match="diverged"):
        train(patterns.source, config={"learning_rate": 1e6, "weight_decay": 1e3}, out="bad", **tiny_backbone())
    assert not Path("bad", "run.json").exists()
    with pytest.raises(InputError, match="bad did not finish"):
        score(target=patterns.target)


def test_flags_override_the_config_file_which_overrides_the_recipe(patterns, tiny_backbone):
    Path("settings.toml").write_text("steps = 7\nbatch-size = 4\n", encoding="utf-8-sig")
    result = train(patterns.source, config="settings.toml", steps=3, **tiny_backbone())
    settings = json.loads((result.run / "run.json").read_text())["settings"]
    assert (settings["steps"], settings["batch_size"], settings["epsilon"]) == (3, 4, 0.5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"step": 3}, "Did you mean steps"),
        ({"steps": "3"}, "a whole number"),
        ({"batch_size": 1}, "from 2 to"),
        ({"epsilon": float("nan")}, "epsilon"),
        ({"tune": "some"}, "'head'"),
    ],
)
def test_bad_settings_are_refused(patterns, config, message):
    with pytest.raises(InputError, match=message):
        train(patterns.source, config=config)
    assert not Path("runs").exists()


def test_a_folder_that_only_looks_like_an_interrupted_run_is_left_alone(patterns):
    Path("mine/unfinished").mkdir(parents=True)
    Path("mine/unfinished/draft.txt").write_text("keep")
    for out in ("mine", "runs/latest"):
        with pytest.raises(InputError, match="Give --out"):
            train(patterns.source, out=out, resume=True, overwrite=True)
    assert Path("mine/unfinished/draft.txt").read_text() == "keep"


def test_an_interrupted_run_survives_a_typo_and_refuses_new_flags(patterns, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("uda.adapt.training.loop.take_step", lambda *arguments: 1 / 0)
        train(patterns.source, out="run", backbone="small-cnn", steps=2)
    with pytest.raises(InputError, match="Unknown backbone"):
        train(patterns.source, out="run", overwrite=True, backbone="smal-cnn")
    with pytest.raises(InputError, match="another settings"):
        train(resume=True, steps=3)
    assert train(resume=True).run == Path("run")
    assert score("runs/latest", patterns.target)[0].model == "run"


def test_a_network_trained_from_scratch_does_not_take_noise_for_its_classes(patterns):
    Path("noise").mkdir()
    for number in range(40):
        Image.frombytes("RGB", (32, 32), random.Random(number).randbytes(3072)).save(f"noise/{number}.png")
    result = adapt(patterns.source, "noise", backbone="small-cnn", steps=60, batch_size=16)
    assert (result.shipped, result.verdict) == ("source-only", "unclear")
    [noise], [real] = score(result.run), score(result.run, patterns.target)
    assert noise.estimated_accuracy.value < 0.5 < 0.9 < real.estimated_accuracy.value
    assert (noise.related, real.related) == (False, True)


def test_the_default_head_starts_on_whichever_device_it_is_on():
    head = BottleneckHead(16, 3).to("meta")
    head.start_from(torch.randn(9, 16), torch.randn(3, 16))
    head.start_afresh(torch.randn(16))
    assert head.extract(torch.randn(2, 16, device="meta")).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("tune", ["head", 2, "all"])
def test_a_run_trained_on_cuda_is_served_on_the_cpu(patterns, tiny_backbone, tune):
    result = adapt(patterns.source, patterns.target, device="cuda", tune=tune, steps=100, **tiny_backbone())
    assert evaluate(patterns.labelled, result.run, device="cpu").accuracy > 0.7


def test_rewording_a_stage_does_not_change_the_weights(patterns, finished, tiny_backbone, monkeypatch):
    fit = Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda self, text, *rest, **more: fit(self, text.upper(), *rest, **more))
    assert weights(adapt(patterns.source, patterns.target, steps=100, **tiny_backbone())) == weights(finished.result)


def test_a_replaced_run_does_not_keep_the_old_report(patterns, finished, tiny_backbone, monkeypatch):
    shutil.copytree(finished.run, "run")
    monkeypatch.setattr("uda.adapt.pipeline.saving.write_run_report", lambda *arguments, **more: 1 / 0)
    train(patterns.source, out="run", overwrite=True, steps=5, **tiny_backbone())
    assert not Path("run/report.html").exists()


@pytest.mark.parametrize("name", ["run.json", "unfinished/job.json"])
@pytest.mark.parametrize("content", ['{"format": 1, "loss": 0.1}', "[]", "epoch 3"])
def test_another_programs_run_is_never_replaced(patterns, name, content):
    Path("theirs", name).parent.mkdir(parents=True)
    for file in (name, "model.safetensors"):
        Path("theirs", file).write_text(content)
    with pytest.raises(InputError, match="never replaced"):
        train(patterns.source, out="theirs", overwrite=True)
    assert {file.read_text() for file in Path("theirs").rglob("*.*")} == {content}


def test_resuming_never_takes_one_dataset_in_memory_for_another(patterns, tiny_backbone, monkeypatch):
    import datasets

    def dataset(*classes):
        files = [file for name in classes for file in (patterns.source / name).iterdir()]
        return datasets.Dataset.from_dict(
            {"image": [f.read_bytes() for f in files], "label": [f.parent.name for f in files]}
        )

    options = {"steps": 2} | tiny_backbone()
    train(dataset("across", "down"), **options)
    assert Trained.load(train(dataset("down", "rings"), resume=True, **options).run).metadata.classes == [
        "down",
        "rings",
    ]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("uda.adapt.training.loop.take_step", lambda *arguments: 1 / 0)
        train([patterns.source, dataset("down")], **options)
    with pytest.raises(InputError, match="source was a Python object"):
        train(resume=True)
