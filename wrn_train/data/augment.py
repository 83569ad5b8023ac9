"""Augmentation of a whole batch on its device, from numbers drawn beforehand. It branches on no value."""

import torch
from torch import Tensor, nn

from wrn_train.config.settings import AugmentSettings
from wrn_train.data import randomness
from wrn_train.data.normalize import Normalize
from wrn_train.data.trivial import TrivialAugment

GREY = (0.299, 0.587, 0.114)
EIGENVALUES = (0.2175, 0.0188, 0.0045)
EIGENVECTORS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))


class Augment(nn.Module):
    """The recipe's augmentation and normalisation."""

    grey: Tensor
    lighting: Tensor
    positions: Tensor
    fill: Tensor

    def __init__(self, settings: AugmentSettings, normalize: Normalize, size: int) -> None:
        super().__init__()
        self.settings = settings
        self.normalize = normalize
        self.trivial = TrivialAugment(size) if settings.trivial else None
        self.register_buffer("grey", torch.tensor(GREY))
        shifts = torch.tensor(EIGENVECTORS) * torch.tensor(EIGENVALUES) * 255 * settings.lighting
        self.register_buffer("lighting", shifts.T.contiguous())
        self.register_buffer("positions", torch.arange(size))
        black = settings.padding == "black"
        self.register_buffer("fill", normalize(torch.zeros(1, 1, 1, 3)).view(1, 3) if black else torch.zeros(1, 3))

    @property
    def mixes(self) -> bool:
        return bool(self.settings.mixup or self.settings.cutmix)

    def forward(self, images: Tensor, image_random: Tensor, batch_random: Tensor) -> Tensor:
        """uint8 N x H x W x 3 in; N x 3 x H x W, channels-last, out. Mixing takes the image before each."""
        settings = self.settings
        if self.trivial is not None:
            images = self.trivial(images, image_random[:, randomness.TRIVIAL])
        if settings.jitter or settings.lighting:
            images = self._recolour(images.float(), image_random)
        x = self.normalize(images)
        if settings.flip or settings.crop_padding:
            x = self._crop_and_flip(x, image_random)
        if settings.cutout:
            x = self._cut_out(x, image_random)
        if self.mixes:
            x = self._mix(x, batch_random)
        return x.permute(0, 3, 1, 2)

    def _recolour(self, x: Tensor, image_random: Tensor) -> Tensor:
        # Unclamped, the three jitters commute, so this equals the recipe's random order.
        factors = 1 + self.settings.jitter * (
            2 * image_random[:, randomness.BRIGHTNESS : randomness.SATURATION + 1] - 1
        )
        brightness, contrast, saturation = factors[:, :, None, None, None].unbind(1)
        grey = (x @ self.grey)[..., None]
        mean = grey.mean((1, 2), keepdim=True)
        light = (image_random[:, randomness.LIGHTING] @ self.lighting)[:, None, None]
        gain = brightness * contrast
        offset = torch.addcmul(brightness * (1 - contrast) * mean + light, grey, gain * (1 - saturation))
        return offset.addcmul_(x, gain * saturation)

    def _crop_and_flip(self, x: Tensor, image_random: Tensor) -> Tensor:
        """One lookup says where each output pixel comes from."""
        count, size = x.shape[:2]
        pad = self.settings.crop_padding
        shifts = (image_random[:, randomness.CROP_Y : randomness.CROP_X + 1] * (2 * pad + 1)).long().clamp(
            max=2 * pad
        ) - pad
        rows, columns = (self.positions + shifts[:, :, None]).unbind(1)
        if self.settings.flip:
            columns = torch.where(image_random[:, randomness.FLIP, None] < 0.5, columns.flip(1), columns)
        first_pixel = torch.arange(count, device=x.device)[:, None] * size * size
        pixels = x.reshape(-1, 3)
        if self.settings.padding == "reflect" or not pad:
            rows, columns = (size - 1 - (size - 1 - line.abs()).abs() for line in (rows, columns))
            source = (first_pixel + rows * size)[:, :, None] + columns[:, None]
        else:
            # Whatever falls outside the image is sent past the last pixel, where the fill colour stands.
            past = len(pixels)
            pixels = torch.cat([pixels, self.fill])
            starts = torch.where((rows < 0) | (rows >= size), past, first_pixel + rows * size)
            columns = torch.where((columns < 0) | (columns >= size), past, columns)
            source = (starts[:, :, None] + columns[:, None]).clamp_(max=past)
        return pixels.gather(0, source.view(-1, 1).expand(-1, 3)).view(x.shape)

    def _cut_out(self, x: Tensor, image_random: Tensor) -> Tensor:
        hole = self.settings.cutout
        starts = (image_random[:, randomness.CUTOUT_Y : randomness.CUTOUT_X + 1, None] * x.shape[1]).long() - hole // 2
        rows, columns = self._between(starts, starts + hole).unbind(1)
        return (x.flatten(2) * _outside(rows, columns)).view(x.shape)

    def _mix(self, x: Tensor, batch_random: Tensor) -> Tensor:
        rows = self._between(batch_random[randomness.BOX_TOP], batch_random[randomness.BOX_BOTTOM])
        columns = self._between(batch_random[randomness.BOX_LEFT], batch_random[randomness.BOX_RIGHT])
        own = batch_random[randomness.OWN_BLEND] * _outside(rows[None], columns[None])
        return torch.lerp(x.roll(1, 0).flatten(2), x.flatten(2), own).view(x.shape)

    def _between(self, start: Tensor, stop: Tensor) -> Tensor:
        return ((self.positions >= start) & (self.positions < stop)).float()


def _outside(rows: Tensor, columns: Tensor) -> Tensor:
    """0 in a box and 1 around it, as N x H x 3W."""
    return 1 - rows[:, :, None] * columns[:, :, None].expand(-1, -1, 3).flatten(1)[:, None]
