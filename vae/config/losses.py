"""The registry of built-in training losses. Each entry names a `Loss` function, which is imported on demand."""

LOSSES = {
    "beta": "vae.model.losses.beta:compute_beta_loss",
    "tc": "vae.model.losses.total_correlation:compute_tc_loss",
    "iwae": "vae.model.losses.iwae:compute_iwae_loss",
    "mmd": "vae.model.losses.mmd:compute_mmd_loss",
}
# The settings that only one built-in loss reads.
LOSS_BY_SETTING = {"tc_weight": "tc", "iwae_draws": "iwae", "mmd_weight": "mmd"}
CUSTOM_LOSS_PARAMETERS = ("model", "x", "posterior", "noise", "beta")
