"""Tests, sensitivity to hidden bias, regression and survival."""
