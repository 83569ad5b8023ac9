import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import settings_for
from torchvision.transforms import InterpolationMode, TrivialAugmentWide
from torchvision.transforms.autoaugment import _apply_op

from wrn_train.config.settings import AugmentSettings
from wrn_train.data import randomness
from wrn_train.data.augment import EIGENVALUES, EIGENVECTORS, GREY, Augment
from wrn_train.data.normalize import STATISTICS, Normalize, fit_zca, mean_std
from wrn_train.data.trivial import CHOICES, OPERATIONS, TrivialAugment

MEAN, STD = (torch.tensor(values)[:, None, None] for values in STATISTICS["cifar100"])


def random_images(count, size=12):
    return torch.randint(256, (count, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def normalised(images):
    return (images.permute(0, 3, 1, 2) - MEAN) / STD


def augmented(images, draws, batch_draws=None, **options):
    augment = Augment(AugmentSettings(**options), Normalize(mean_std(*STATISTICS["cifar100"])), images.shape[1])
    return augment(images, draws, batch_draws)


@pytest.mark.parametrize("padding", ["reflect", "zeros", "black"])
def test_every_crop_and_flip_equals_padding_and_slicing(padding):
    cases = list(itertools.product(range(9), range(9), (False, True)))
    images, draws = random_images(len(cases)), torch.zeros(len(cases), 12)
    draws[:, [randomness.CROP_Y, randomness.CROP_X, randomness.FLIP]] = torch.tensor(
        [((y + 0.5) / 9, (x + 0.5) / 9, 0.9 - 0.8 * f) for y, x, f in cases]
    )
    if padding == "black":
        padded = normalised(F.pad(images, (0, 0, 4, 4, 4, 4)))
    else:
        padded = F.pad(normalised(images), (4, 4, 4, 4), "reflect" if padding == "reflect" else "constant")
    crops = [image[:, y : y + 12, x : x + 12] for image, (y, x, _) in zip(padded, cases, strict=True)]
    expected = torch.stack([crop.flip(2) if case[2] else crop for crop, case in zip(crops, cases, strict=True)])
    found = augmented(images, draws, flip=True, crop_padding=4, padding=padding)
    torch.testing.assert_close(found, expected)
    assert found.is_contiguous(memory_format=torch.channels_last)


def test_draws_depend_on_seed_and_epoch_alone():
    first = randomness.draw_epoch(settings_for(), 3, 5000, 40)
    again = randomness.draw_epoch(settings_for(train__batch_size=64, augment__mixup=1), 3, 5000, 80)
    assert sorted(first.order) == list(range(5000))
    assert np.array_equal(first.order, again.order)
    assert np.array_equal(first.per_image, again.per_image)
    assert np.abs(first.per_image.mean(0) - 0.5).max() < 0.02
    for other in (
        randomness.draw_epoch(settings_for(), 4, 5000, 40),
        randomness.draw_epoch(settings_for(seed=1), 3, 5000, 40),
    ):
        assert not np.array_equal(first.order, other.order)
        assert not np.array_equal(first.per_image, other.per_image)


@pytest.mark.parametrize(
    "order", list(itertools.permutations([randomness.BRIGHTNESS, randomness.CONTRAST, randomness.SATURATION]))
)
def test_jitter_and_lighting_equal_the_sequence_in_any_order(order):
    images, draws = random_images(4), torch.rand(4, 12)
    expected = []
    for image, draw in zip(images / 255, draws, strict=True):
        for column in order:
            grey = (image * torch.tensor(GREY)).sum(2, keepdim=True)
            other = {randomness.BRIGHTNESS: 0, randomness.CONTRAST: grey.mean(), randomness.SATURATION: grey}[column]
            factor = 0.6 + 0.8 * draw[column]
            image = factor * image + (1 - factor) * other
        expected.append(
            image + torch.tensor(EIGENVECTORS) @ (0.1 * draw[randomness.LIGHTING] * torch.tensor(EIGENVALUES))
        )
    found = augmented(images, draws, jitter=0.4, lighting=0.1)
    torch.testing.assert_close(found, normalised(255 * torch.stack(expected)))


def test_cutout_is_a_square_of_zeros_that_may_hang_over_the_edge():
    images, draws = random_images(2), torch.zeros(2, 12)
    draws[1, randomness.CUTOUT_Y], draws[1, randomness.CUTOUT_X] = 5.5 / 12, 11.5 / 12
    expected = normalised(images)
    expected[0, :, :2, :2] = expected[1, :, 3:7, 9:] = 0
    torch.testing.assert_close(augmented(images, draws, cutout=4), expected)


@pytest.mark.parametrize("options", [{"mixup": 1}, {"cutmix": 1}, {"mixup": 1, "cutmix": 1, "mix_probability": 0.5}])
def test_a_labels_share_is_its_images_share(options):
    settings = settings_for(data__image_size=12, **{f"augment__{key}": value for key, value in options.items()})
    images = torch.tensor([255, 0], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 12, 12, 3).contiguous()
    drawn = torch.from_numpy(randomness.draw_epoch(settings, 0, 2, 200).per_batch)
    shares = torch.stack(
        [(augmented(images, torch.zeros(2, 12), row, **options)[0] * STD + MEAN) / 255 for row in drawn]
    )
    torch.testing.assert_close(shares.mean((1, 2, 3)), drawn[:, randomness.OWN_SHARE])
    untouched = (drawn[:, randomness.OWN_SHARE] == 1).float().mean().item()
    assert untouched == pytest.approx(1 - options.get("mix_probability", 1), abs=0.1)
    blended = ((shares > 0.001) & (shares < 0.999)).any().item()
    assert blended == ("mixup" in options)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("size", [32, 45])
def test_trivial_augment_equals_torchvision(operation, size):
    space = TrivialAugmentWide()._augmentation_space(31)
    assert tuple(space) == OPERATIONS
    picked = [number for number, choice in enumerate(CHOICES) if choice[0] == operation]
    images = random_images(len(picked), size) // 2 + 40
    images[0, :, :, 1] = 7  # a flat channel is a special case of stretching and equalising
    found = TrivialAugment(size)(images, (torch.tensor(picked) + 0.5) / len(CHOICES))
    magnitudes, signed = space[operation]
    for number, image, ours in zip(picked, images, found, strict=True):
        _, sign, index = CHOICES[number]
        magnitude = float(magnitudes[index]) * (sign if signed else 1) if magnitudes.ndim else 0.0
        theirs = _apply_op(image.permute(2, 0, 1), operation, magnitude, InterpolationMode.NEAREST, None)
        gap = (ours - theirs.permute(1, 2, 0)).abs()
        if operation in ("Rotate", "ShearX", "ShearY"):  # a source exactly between two pixels can go either way
            assert (gap > 0).float().mean() < 0.04
        else:
            assert gap.max() <= (operation in ("Brightness", "Color", "Contrast", "Sharpness"))


def test_zca_follows_the_definition():
    pixels = random_images(300, 4).numpy()
    pixels[0] = 9  # has no contrast to scale
    flat = pixels.reshape(300, -1).astype(float)
    flat -= flat.mean(1, keepdims=True)
    flat[1:] *= 55 / np.linalg.norm(flat[1:], axis=1, keepdims=True)
    flat -= flat.mean(0)
    u, s, _ = np.linalg.svd(flat.T @ flat / 300 + 0.1 * np.eye(48))
    found = Normalize(fit_zca(pixels))(torch.from_numpy(pixels))
    np.testing.assert_allclose(found.flatten(1), flat @ (u / np.sqrt(s)) @ u.T, atol=1e-4)
