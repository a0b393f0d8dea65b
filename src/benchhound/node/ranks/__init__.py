"""Runs one function in several ranks, as one case.

worker (`leader`) -> torchrun (`launcher`) -> ranks (`member`), which work through a `World`
"""
