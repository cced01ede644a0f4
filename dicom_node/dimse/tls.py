"""TLS with certificates on both sides."""

import ssl
from datetime import UTC, datetime

from cryptography import x509

from dicom_node.errors import UserError
from dicom_node.settings import Tls


def context(tls: Tls, *, server: bool) -> ssl.SSLContext:
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    made.minimum_version, made.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    try:
        made.load_cert_chain(tls.certificate, tls.key, password="")
        made.load_verify_locations(tls.trusted)
    except OSError as error:
        raise UserError(f"tls: the certificate, key or trusted file cannot be loaded: {error.strerror}.") from error
    return made


def why_not(peer: str, error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "Renew it there, or add it to tls.trusted here"
        return f"The certificate of {peer} is not accepted: {error.verify_message}. {advice}."
    return f"TLS with {peer} failed ({error.reason}). Check that it uses TLS, and trusts this node's certificate."


def check_own(tls: Tls) -> str:
    context(tls, server=True)
    certificate = x509.load_pem_x509_certificate(tls.certificate.read_bytes())
    first, last = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not first <= datetime.now(UTC) <= last:
        raise UserError(
            f"This node's certificate has expired or is not yet valid ({first:%F} to {last:%F}). Renew it here."
        )
    return f"valid until {last:%F}"
