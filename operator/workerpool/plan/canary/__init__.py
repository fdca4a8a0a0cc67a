"""Tries a new revision of a model beside the old one, and promotes it or rolls it back."""
