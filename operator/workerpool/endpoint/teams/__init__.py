"""Clients' limits, and what their requests are expected to cost. Their shares of full engines are in choosing/."""
