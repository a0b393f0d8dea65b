"""Whether a fault follows the node or the software, and where on the node it is."""
