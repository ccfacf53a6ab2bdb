"""icefall's TDNN-LSTM encoder: three convolutions, then residual LSTMs."""

from torch import Tensor, nn

from harken.models.packing import Packing


class TdnnLstm(nn.Module):
    def __init__(self, bands: int, width: int, layers: int) -> None:
        super().__init__()
        shapes = (bands, width, 3, 1, 1), (width, width, 3, 1, 1), (width, width, 3, 3, 1)
        self.convolutions = nn.ModuleList(nn.Conv1d(*shape) for shape in shapes)
        self.convolution_norms = nn.ModuleList(nn.BatchNorm1d(width, affine=False) for _ in shapes)
        self.lstms = nn.ModuleList(nn.LSTM(width, width, batch_first=True) for _ in range(layers))
        self.lstm_norms = nn.ModuleList(nn.BatchNorm1d(width, affine=False) for _ in range(layers))
        self.dropout = nn.Dropout(0)

    def forward(self, x: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        """Packed (frames, bands) to packed (frames / 3, width)."""
        for stride, convolution, norm in zip((1, 1, 3), self.convolutions, self.convolution_norms, strict=True):
            x, packing = convolution(packing.pad(x).mT).mT, Packing(tuple(-(-n // stride) for n in packing.lengths))
            x = norm(packing.unpad(x).relu())
        for lstm, norm in zip(self.lstms, self.lstm_norms, strict=True):
            x = x + self.dropout(norm(packing.unpad(lstm(packing.pad(x))[0])))
        return x, packing
