"""The processes of one case: its keeper, its worker and its monitor, and the template they are forked from."""
