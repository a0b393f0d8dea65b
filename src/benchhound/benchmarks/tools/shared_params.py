"""Parameters that several tools take. The controller imports this file to read their specs."""

from benchhound.spec import Param

BIN_DIR = Param("bin_dir", None, "Absolute path of the program's folder on the node (PATH is searched).")
NUMA = Param("numa", None, "Run on the cores of this NUMA node.", int, minimum=0)
