"""Why a run is poor, and which family to use: experiments on a user's data."""
