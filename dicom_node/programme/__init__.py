"""The screening programme: recall, risk factors and outcomes, alerts and figures."""
