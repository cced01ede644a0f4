"""The console in this process, used as a browser or a script would."""

import re
from types import SimpleNamespace

import numpy as np
from flask.testing import FlaskClient
from scipy import ndimage

from dicom_node.admin import users
from dicom_node.console.app import create_app
from dicom_node.workflow.measuring import Measurer
from storage.tables.people import Role

PASSWORD = "correct horse"


class Browser(FlaskClient):
    def submit(self, path, **fields):
        token = re.search(r'name="csrf_token" value="(.+?)"', self.get("/login").text)[1]
        return self.post(path, data=fields | {"csrf_token": token})

    def log_in(self, name, password=PASSWORD):
        return self.submit("/login", user=name, password=password)

    @property
    def is_in(self):
        return self.get("/").status_code == 200


def console(site, pipeline=None):
    """It measures in this process too."""
    app = create_app(site, dict, list, Measurer(site, pipeline or SimpleNamespace(models=None)))
    app.test_client_class = Browser
    return app


def quick_hashes(monkeypatch):
    """The real function, at a cost that would be too low for real passwords."""
    hashed = users.generate_password_hash
    monkeypatch.setattr(users, "generate_password_hash", lambda password: hashed(password, "scrypt:256:8:1"))


def staff(site):
    """A user for each role, named after it. Gives the headers that carry their tokens."""
    for role in Role:
        users.add(site, role, [role], PASSWORD, "Müller^Anna" if role == Role.RADIOLOGIST else "", "tester")
    return {role: {"Authorization": f"Bearer {users.new_token(site, role, 'tester')}"} for role in Role}


def a_vessel(images):
    """The densest place in a part of the phantom's left lung: tissue that the node lists as no finding."""
    hu = ndimage.uniform_filter(np.stack([image.pixel_array for image in images]).astype(float), 3)
    x, y, z = map(float, images[0].ImagePositionPatient)
    step, pixel = float(images[0].SliceThickness), float(images[0].PixelSpacing[0])
    zs, ys, xs = np.ix_(
        *(first + mm * np.arange(n) for first, mm, n in zip((z, y, x), (step, pixel, pixel), hu.shape, strict=True))
    )
    at = np.unravel_index((hu * ((abs(zs - 40) < 20) & (abs(ys - 15) < 25) & (abs(xs - 70) < 15))).argmax(), hu.shape)
    return [float(x + pixel * at[2]), float(y + pixel * at[1]), float(z + step * at[0])]
