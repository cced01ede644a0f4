"""A DICOMweb archive as a source of priors. Its answers and its images meet the same checks as a C-FIND's."""

from dataclasses import dataclass
from io import BytesIO

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset

from dicom_node.assemble.frames import CT_CLASSES
from dicom_node.assemble.identity import text
from dicom_node.dicomweb.qido import querying
from dicom_node.dimse.store_scp import identifiers
from dicom_node.errors import PeerError
from dicom_node.priors.search import Search, earlier_series
from dicom_node.settings import WebArchive
from dicom_node.site import Site
from dicom_node.web_session import WebSession
from storage.spool import study_key
from storage.tables.exams import Retrieval

_AS_STORED = (("application/dicom", "*"),)


@dataclass(frozen=True)
class DicomwebArchive:
    site: Site
    archive: WebArchive

    @property
    def name(self) -> str:
        return self.archive.name

    def find(self, search: Search, seconds: float) -> list[Retrieval]:
        with querying(self.site.settings, self.archive, seconds) as queries:
            return earlier_series(queries, self.archive, search)

    def retrieve(self, series: Retrieval) -> None:
        """Each image is stored as it comes, so a long series is never all in memory."""
        came = set()
        with WebSession(self.site.settings, self.archive, self.site.settings.priors.deadline_seconds) as session:
            client = DICOMwebClient(self.archive.url, session, permissive_uid=True)
            client.set_http_retry_params(retry=False)
            try:
                for image in client.iter_series(series.study_uid, series.series_uid, _AS_STORED):
                    came |= self._store(image, series)
            except PeerError:
                raise
            except requests.HTTPError as error:
                status = error.response.status_code if error.response is not None else 0
                raise PeerError(f"{self.name} answered a retrieval with HTTP status {status}.") from error
            except Exception as error:  # of the connection, the multipart body or pydicom
                raise PeerError(f"{self.name} broke off during a retrieval, or sent what is not DICOM.") from error
        if len(came) < max(series.instances, 1):
            raise PeerError(f"{self.name} sent only {len(came)} of {series.instances or 'the'} images.")

    def _store(self, image: Dataset, series: Retrieval) -> set[str]:
        """Its UID, unless it is of another series than was asked for."""
        instance, study_uid, series_uid, patient = identifiers(image)
        if (study_uid, series_uid) != (series.study_uid, series.series_uid):
            return set()
        spool, is_ct = self.site.spool, text(image, "SOPClassUID") in CT_CLASSES
        image.save_as(content := BytesIO(), enforce_file_format=True)
        if spool.free_bytes() - content.tell() < self.site.settings.node.min_free_mb << 20:
            raise PeerError("The node's disk is full.")
        spool.store("priors", study_key(study_uid, patient), instance, [content.getbuffer()], ct=is_ct)
        return {instance}
