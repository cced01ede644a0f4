"""Check an installation and its peers. Nothing is stored in any peer."""

import socket
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from pydicom import uid

from dicom_node.admin import notices, reach
from dicom_node.dimse import tls
from dicom_node.dimse.find_scu import querying
from dicom_node.dimse.retrieve_scu import RETRIEVE_CLASSES, probe_move
from dicom_node.dimse.scu import accepts, associate, echo
from dicom_node.dimse.syntaxes import RESULT_CLASSES
from dicom_node.errors import PeerError, UserError
from dicom_node.settings import Archive, Destination, Settings
from dicom_node.site import Site
from inference.refusal import Refusal
from storage import locks
from storage.spool import Spool
lazy from dicom_node.gpu import fallback
lazy from dicom_node.workflow.pipeline import Pipeline


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    warning: bool = False  # it works, but not as it should


class _Caution(Exception):
    pass


def examine(settings: Settings) -> Iterator[Check]:
    yield from (Check("settings", True, notice, warning=True) for notice in notices.configuration(settings))
    yield (disk := _run("disk", partial(_disk, settings)))
    if disk.ok:
        yield _run("database", partial(_database, settings))
    if settings.tls:
        yield _run("certificate", partial(tls.check_own, settings.tls))
    yield _run("port", partial(_port, settings, "node", settings.node.bind, settings.node.port))
    if port := settings.hl7.port:
        yield _run("HL7 port", partial(_port, settings, "hl7", settings.hl7.bind or settings.node.bind, port))
    yield _run("models", partial(_models, settings))
    for peer in settings.all_peers:
        yield (reached := _run(f"{peer.ae_title} C-ECHO", partial(echo, settings, peer)))
        if reached.ok and isinstance(peer, Archive):
            yield _run(f"{peer.ae_title} C-FIND", partial(_find, settings, peer))
            yield _run(f"{peer.ae_title} C-{peer.retrieve.upper()}", partial(_retrieve, settings, peer))
        if reached.ok and isinstance(peer, Destination):
            yield _run(f"{peer.ae_title} results", partial(_results, settings, peer))
            if peer.rejection_notes:
                yield _run(f"{peer.ae_title} rejection notes", partial(_notes, settings, peer))
    yield from interfaces(settings)
    if webhook := settings.programme.webhook:
        yield _run("webhook", partial(reach.webhook, webhook.get_secret_value()))


def interfaces(settings: Settings) -> Iterator[Check]:
    """Of the peers that speak DICOMweb, HL7 or FHIR."""
    return (_run(f"{peer.name} {peer.use}", peer.probe) for peer in reach.interfaces(settings))


def _run(name: str, check: Callable[[], str | None]) -> Check:
    try:
        return Check(name, True, check() or "")
    except _Caution as caution:
        return Check(name, True, str(caution), warning=True)
    except (UserError, PeerError, Refusal) as error:
        return Check(name, False, str(error))


def _disk(settings: Settings) -> str:
    folder = settings.node.data_dir
    try:
        free_bytes = Spool(folder).free_bytes()
        tempfile.TemporaryFile(dir=folder / "routed").close()
    except OSError as error:
        raise UserError(
            f"node.data_dir: {folder} cannot be written: {error.strerror}. Give it to this user."
        ) from error
    if notice := notices.disk(settings.node, free_bytes):
        raise (UserError if free_bytes >> 20 < settings.node.min_free_mb else _Caution)(notice)
    return f"{free_bytes >> 20:,} MB free in {folder}"


def _database(settings: Settings) -> str:
    return Site.open(settings).database.engine.dialect.name


def _port(settings: Settings, section: str, bind: str, port: int) -> str:
    try:
        socket.create_server((bind, port)).close()
    except OSError as error:
        if locks.is_in_use(settings.node.data_dir):
            return f"the node is running on port {port}"
        raise UserError(
            f"{bind}:{port} cannot be opened: {error.strerror}. Change {section}.port or {section}.bind."
        ) from error
    return f"{port} is free; the node is not running"


def _models(settings: Settings) -> str:
    models = Pipeline.of_site(settings.analysis).models
    models.warm_up()
    said = f"version {models.version}, on {models.device}"
    if why := fallback(settings.analysis, models.device):
        raise _Caution(f"{said}. {why}")
    return said


def _find(settings: Settings, archive: Archive | Destination) -> None:
    with querying(settings, archive, reach.SECONDS) as asked:
        asked.find("STUDY", ("StudyInstanceUID",), PatientID="LDCT-NODE-DOCTOR")


def _retrieve(settings: Settings, archive: Archive) -> str:
    """A move of a series that does not exist shows, in some archives, whether the node is a known destination."""
    model = RETRIEVE_CLASSES[archive.retrieve]
    with associate(settings, archive, [model], reach.SECONDS) as association:
        if archive.retrieve == "get":
            return "offered"
        probe_move(settings, archive, association, uid.generate_uid(None))
    return "offered; the first prior will prove the route back"


def _results(settings: Settings, destination: Destination) -> str:
    classes = [RESULT_CLASSES[kind] for kind in destination.results]
    with associate(settings, destination, classes, reach.SECONDS) as association:
        refused = [sop_class.name for sop_class in classes if not accepts(association, sop_class)]
    if refused:
        name = destination.ae_title
        raise PeerError(
            f"{name} refuses {', '.join(refused)}. Allow that in {name}, or change `results` in this node's file."
        )
    return f"accepts {', '.join(destination.results)}"


def _notes(settings: Settings, destination: Destination) -> str:
    with associate(settings, destination, [uid.KeyObjectSelectionDocumentStorage], reach.SECONDS):
        pass
    _find(settings, destination)
    return "accepts them and answers queries; the first note will show whether it acts on them"
