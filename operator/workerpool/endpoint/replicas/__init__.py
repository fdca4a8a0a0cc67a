"""What the replicas tell each other, so that they choose engines and keep limits as one. None of them leads.

news.py says what is told, links.py carries it, and agreement.py gathers it and takes it in.
"""
