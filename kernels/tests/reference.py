"""Every op is compared with torch in float64."""

import torch

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SHAPES = [(), (0, 3), (33, 65)]
RTOL = {torch.float16: 1e-3, torch.bfloat16: 1.6e-2, torch.float32: 1.3e-6, torch.float64: 1e-10}


def assert_matches(op, torch_op, x, near_zero=False):
    """The tolerance is relative, unless results cross zero: an absolute one would accept any small result."""
    expected = torch_op(x.cpu().double()).to(x.dtype)
    atol = RTOL[x.dtype] if near_zero else torch.finfo(x.dtype).tiny
    torch.testing.assert_close(op(x).cpu(), expected, rtol=RTOL[x.dtype], atol=atol, equal_nan=True)
