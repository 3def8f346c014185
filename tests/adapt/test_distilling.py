"""`distil`: the loss that it trains on, the loss that it reports, and the run that it writes."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import rel_entr, softmax

from uda.adapt import adapt, distil, evaluate, list_runs, predict, score
from uda.adapt.data.features import Features
from uda.adapt.distillation import files, ladder, search
from uda.adapt.distillation.graduate import missed_classes
from uda.adapt.distillation.held_out import HeldOut, deal
from uda.adapt.distillation.lessons import Lessons
from uda.adapt.distillation.teacher import Teacher
from uda.adapt.methods.distillation import Distillation
from uda.adapt.training.loop import Trainer
from uda.cli.main import main
from uda.errors import InputError, RunError
from uda.infer import Predictor
from uda.infer.label_free.estimate import Estimate
from uda.infer.outputs import Outputs

SURE = Estimate(0.9, 0.8, 1.0)


def answers(probabilities, confidence, estimate=SURE, embeddings=None):
    """A teacher that gave these answers."""
    probabilities = np.array(probabilities, np.float32)
    if embeddings is None:
        embeddings = np.random.default_rng(0).normal(size=(len(probabilities), 64)).astype("f")
    outputs = Outputs(probabilities, None, embeddings, np.full(len(probabilities), confidence, np.float32))
    return Teacher(SimpleNamespace(classes=["ok", "crack", "dent"]), [], outputs, estimate, None)


def trial(teacher, probabilities):
    return HeldOut(teacher, np.arange(len(probabilities)), np.log(probabilities))


@pytest.fixture
def quick(monkeypatch):
    """A few steps teach these patterns. Gives each call of the one training loop as (source, target)."""
    calls, fit = [], Trainer.fit

    def brief(self, description, model, recipe, source, target=None, *rest, **options):
        if recipe.method == "distil":
            calls.append((source, target))
            recipe = replace(recipe, steps=min(recipe.steps, 40), batch_size=32)
        fit(self, description, model, recipe, source, target, *rest, **options)

    monkeypatch.setattr(Trainer, "fit", brief)
    return calls


@pytest.fixture(scope="module")
def student(uda, finished, tiny_backbone, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("student"))
        done = uda("distil", "--json", model=finished.run, max_loss=0.1, **tiny_backbone())
    result = json.loads(done.stdout)
    return SimpleNamespace(result=result, run=folder / result["run"], folder=folder)


def test_the_training_loss_is_the_softened_divergence_and_a_view_has_its_images_goal():
    goals, logits = softmax(np.random.default_rng(0).normal(size=(3, 4)), axis=1), torch.randn(2, 4)
    method = Distillation(SimpleNamespace(recipe=None), torch.from_numpy(goals))
    step = SimpleNamespace(target_rows=torch.tensor([2, 4]), target=SimpleNamespace(logits=logits))
    divergence = rel_entr(softmax(np.log(goals[[2, 1]]) / 2, axis=1), softmax(logits.numpy() / 2, axis=1))
    assert float(method.loss(step)) == pytest.approx(3 * 2**2 * divergence.sum(axis=1).mean(), rel=1e-4)


def test_a_disagreement_counts_as_far_as_the_teacher_was_likelier_to_be_right():
    theirs, ours = [[0.9, 0.06, 0.04]] * 2, [[0.8, 0.1, 0.1], [0.3, 0.6, 0.1]]
    # A confidence of 0.8 leaves 0.12 and 0.08. Times the student's: 0.24, 0.072 and 0.008, of 0.32 in all.
    assert trial(answers(theirs, 0.8), ours).losses == pytest.approx([0, (0.24 - 0.072) / 0.32])
    assert trial(answers(theirs, 1.0), ours).losses == pytest.approx([0, 1])
    assert trial(answers(theirs, 0.4), ours).losses[1] < 0
    assert trial(answers(theirs, 0.8), ours).agreement == 0.5


def test_a_teacher_whose_accuracy_cannot_be_told_excuses_no_disagreement():
    teacher = answers([[0.9, 0.06, 0.04]], 0.4, Estimate(0.4, 0.1, 0.9))
    assert trial(teacher, [[0.01, 0.98, 0.01]]).losses == pytest.approx([0.84])


def test_a_few_images_cannot_show_a_perfect_student():
    few, many = (np.tile([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]], (count, 1)) for count in (10, 100))
    assert trial(answers(few, 0.9), few).loss > 0.02 > trial(answers(many, 0.9), many).loss > 0


def test_losing_a_rare_class_is_pointed_out():
    theirs = np.array([[0.8, 0.1, 0.1]] * 94 + [[0.1, 0.8, 0.1]] * 6)
    [warning] = missed_classes(trial(answers(theirs, 0.9), theirs[[0] * 99 + [-1]]))
    assert "only 1 of the 6" in warning and "crack" in warning
    assert not list(missed_classes(trial(answers(theirs, 0.9), theirs)))


def test_no_copy_or_view_of_a_held_out_image_is_taught():
    random = np.random.default_rng(0)
    embeddings = np.tile(random.normal(size=(41, 64)), (2, 1)) + random.normal(0, 1e-3, (82, 64))
    teacher = answers(np.eye(3)[np.tile(np.arange(41) % 2, 2)], 0.9, embeddings=embeddings.astype("f"))
    folds = deal(teacher, 4)
    assert (folds[:41] == folds[41:]).all()
    assert np.bincount(folds[teacher.labels == 1]).tolist() == [10] * 4

    images = torch.arange(4.0).repeat(3)[:, None]  # four images, and two rounds of views
    lessons = Lessons(Features(images, torch.arange(12), torch.zeros(0)), torch.eye(4), None).only(np.array([1, 3]))
    assert lessons.examples.values().flatten().tolist() == [1, 3] * 3
    assert lessons.goals.argmax(dim=1).tolist() == [1, 3]


def test_the_command_writes_an_ordinary_run(student, patterns, finished, monkeypatch):
    monkeypatch.chdir(student.folder)
    result = student.result
    assert (result["backbone"], result["held_out"]) == ("test_vit", 45)
    assert result["agreement"] > 0.9 and result["speedup"] > 0 and result["expected_loss"] <= 0.1
    assert [one.shipped for one in list_runs()] == ["student"]
    assert "A student" in (student.run / "report.html").read_text()

    measured, [scored] = evaluate(patterns.labelled), score()  # it is now the latest run, and has the teacher's target
    assert measured.accuracy >= evaluate(patterns.labelled, finished.run).accuracy - 0.1
    assert measured.calibration_error < 0.2
    assert scored.estimated_accuracy.low <= measured.accuracy <= scored.estimated_accuracy.high


def test_it_holds_in_int8_and_doubts_a_blank_frame(student, patterns):
    Image.new("RGB", (32, 32), "grey").save("blank.png")
    labels = []
    for name in ("model.onnx", "model.int8.onnx"):
        predict([patterns.target, "blank.png"], student.run / name, f"{name}.csv")
        *rows, blank = csv.DictReader(Path(f"{name}.csv").read_text().splitlines())
        assert float(blank["confidence"]) < 0.5 < np.median([float(row["confidence"]) for row in rows])
        labels.append([row["label"] for row in rows])
    assert np.mean(np.equal(*labels)) > 0.95
    assert Predictor(student.run / "model.int8.onnx").metadata.precision == "int8"


def test_with_no_student_good_enough_it_exits_1_and_writes_nothing(finished, tiny_backbone, quick, monkeypatch, capsys):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in tiny_backbone().items()]
    monkeypatch.setattr("sys.argv", ["uda", "distil", f"--model={finished.run}", "--max-loss=0", "--out=small", *flags])
    with pytest.raises(SystemExit) as ended:
        main()
    said = capsys.readouterr().err
    assert ended.value.code == 1 and "No student is within --max-loss 0" in said and "it would lose" in said
    assert not list(Path().iterdir())


def test_it_learns_from_views_and_the_source_and_keeps_added_classes(patterns, tiny_backbone, quick):
    shutil.copytree(patterns.labelled, "all")
    Path("all/plain").mkdir()
    for number in range(15):
        pixels = np.random.default_rng(number).normal((20, 60, 200), 20, (32, 32, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"all/plain/{number:02d}.png")
    told = [f"all/{name}/{name}-00.png,{name}" for name in ("across", "down", "rings")] + ["all/plain/00.png,unknown"]
    Path("labels.csv").write_text("\n".join(["file,label", *told]))
    teacher = adapt(patterns.source, "all", labels="labels.csv", steps=100, **tiny_backbone())

    result = distil(max_loss=0.2, **tiny_backbone("test_resnet"))
    assert result.teacher == teacher.run
    assert Predictor(result.exported).metadata.classes == ["across", "down", "rings", "unknown"]
    measured = evaluate("all", result.run)
    assert measured.h_score > 0.85 and measured.taught == 4
    *folds, (source, examples) = quick
    assert (len(source), len(examples.values().unique(dim=0))) == (60, 5 * 60)
    assert len(folds) == 10 and all(len(target) < len(examples) for _, target in folds)


def test_the_first_rung_that_is_fast_and_close_enough_is_kept(finished, monkeypatch, quick):
    good = replace(ladder.LADDER[0], backbone="small-cnn", image_size=32)
    rungs = [replace(good, image_size=48), replace(good, steps=1, learning_rate=1e-9), good, replace(good, seed=1)]
    monkeypatch.setattr(ladder, "LADDER", rungs)
    monkeypatch.setattr(search, "speedup", lambda _, student: 1.1 if student.image_size == 48 else 5.0)
    result = distil(finished.run, max_loss=0.15)
    settings = json.loads((result.run / "run.json").read_text())["settings"]
    assert (settings["image_size"], settings["steps"], settings["seed"]) == (32, good.steps, 0)

    def refuse(*_):
        raise RunError("This model loses too much in int8.")

    monkeypatch.setattr(files, "narrow", refuse)
    monkeypatch.setattr(ladder, "LADDER", rungs[:3])
    with pytest.raises(RunError, match=r"(?s)only 1\.1 times as fast.*would lose.*does not hold in int8"):
        distil(finished.run, max_loss=0.15)
    assert len(list_runs()) == 1


def test_a_network_is_trained_from_scratch_when_the_source_is_gone(finished, quick):
    record = shutil.copytree(finished.run, Path("teacher")) / "run.json"
    content = json.loads(record.read_text())
    content["inputs"]["source"] = [str(Path("gone").absolute())]
    record.write_text(json.dumps(content))
    assert distil("teacher", backbone="small-cnn", image_size=16, max_loss=0.2).agreement > 0.85


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda run: {"max_loss": 2}, "0.02 for two points"),
        (lambda run: {"max_loss": float("nan")}, "share from 0 to 1"),
        (lambda run: {"out": run, "overwrite": True}, "is the teacher"),
        (lambda run: {"model": run / "model.onnx"}, "takes a run folder"),
        (lambda run: {"backbone": "resnet19"}, "Unknown backbone"),
        (lambda run: {"backbone_weights": run / "model.safetensors"}, "needs --backbone"),
        (lambda run: {"target": "few"}, "20 or more different target images"),
    ],
)
def test_bad_arguments_are_refused(options, message, finished, patterns):
    shutil.copytree(patterns.labelled / "rings", "few")
    with pytest.raises(InputError, match=message):
        distil(**{"model": finished.run} | options(finished.run))
    assert not Path("runs").exists()
