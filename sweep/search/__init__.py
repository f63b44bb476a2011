"""The search algorithms: suggestions, ASHA promotions, the leaderboard, the frontier and confirmation."""
