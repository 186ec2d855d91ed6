import subprocess
import sys

SCRIPT = """
import os, site, sysconfig
here = os.path.dirname(os.path.abspath(__file__))
listed, paths = site.getsitepackages(), sysconfig.get_paths()
site.getsitepackages = lambda: [here, *listed]
sysconfig.get_paths = lambda *_, **__: paths | {"platstdlib": here}
import tracefn
gain = 2.0
f = tracefn.function(lambda x: x * gain)
f(1.0)
gain = 3.0
print(f(1.0))
"""


def test_a_virtual_environment_in_the_projects_folder_as_windows_lists_it(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, tmp_path / "train.py"], text=True) == "3.0\n"
