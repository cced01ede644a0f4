"""The coordinator's pages."""

from flask import Blueprint

from dicom_node.site import Site


def programme(site: Site) -> Blueprint:
    return Blueprint("programme", __name__)
