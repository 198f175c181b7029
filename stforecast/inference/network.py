"""The former name of the Deployment, until its last user has changed."""

from stforecast.inference.deployment import Deployment as Network

__all__ = ["Network"]
