import subprocess
import sys

import pytest

# In a process of its own, as a hard limit cannot be raised again.
SCRIPT = """
import resource, sys
from gateway.web.serving.open_files import make_room_for_streams
resource.setrlimit(resource.RLIMIT_NOFILE, (256, int(sys.argv[1])))
print(make_room_for_streams(1000), resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""


@pytest.mark.parametrize(("hard", "streams", "soft"), [(4096, 1000, 3048), (1024, 512, 1024)])
def test_the_limit_of_open_files_is_raised_or_the_streams_are_fewer(hard, streams, soft):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, str(hard)], text=True)
    assert output.split() == [str(streams), str(soft)]
