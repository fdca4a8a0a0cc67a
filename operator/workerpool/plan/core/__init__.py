"""What every pool needs: cells, their rollout, their ports, their routing and the status. It knows no feature."""
