"""With `NCCL_LIBRARY` naming NVIDIA's library, which gives a version and an id without a GPU."""

import array
import os

import ringlab
from ringlab import bindings

assert os.path.samefile(bindings.get_library_path(), os.environ["NCCL_LIBRARY"])
assert bindings.get_version() == 23207
assert any(bytes(bindings.get_unique_id()))
try:
    bindings.comm_count(0)
    raise SystemExit("a null communicator was accepted")
except bindings.NCCLError as error:
    assert error.status == bindings.Result.InvalidArgument, error
try:
    bindings.all_reduce_with_bias(0, 0, 0, 0, 0, 0, 0, 0)
    raise SystemExit("NVIDIA's library has a function of RCCL's")
except NotImplementedError as error:
    assert "ncclAllReduceWithBias" in str(error)

result = array.array("f", [0, 0])
ringlab.init().all_reduce(array.array("f", [1, 2]), result)
assert list(result) == [1, 2]
ringlab.finalize()
print("rank 0 of 1 is right")
