"""Releases in simulated time: made-up clients and engines around the real endpoint's counts and the real verdict."""
