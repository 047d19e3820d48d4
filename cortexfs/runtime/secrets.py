"""The secrets that this process knows of."""

import os

from cortexfs.config.library import Config
from cortexfs.record.secrets import Secrets


def known_secrets(config: Config, secrets: Secrets | None = None) -> Secrets:
    """The credentials in the environment and in the Home's configuration."""
    secrets = secrets or Secrets()
    secrets.add_environment(os.environ, config.current.secret_names)
    secrets.add(*config.current.secret_values)
    return secrets
