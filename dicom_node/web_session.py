"""An HTTP session with a FHIR or DICOMweb peer: its certificates, its credentials, and faults that name the cure."""

import time
from http import HTTPStatus
from typing import Any
from urllib.parse import quote_plus

import requests

from dicom_node.delivery.faults import Refused, TurnedAway
from dicom_node.errors import PeerError
from dicom_node.settings import Settings, WebPeer

_CONNECT_SECONDS, _EARLY_SECONDS, _USUAL_LIFE_SECONDS = 10, 30, 300
_GATEWAY_FAULTS = (502, 503, 504)
_ABOUT_THE_CONTENT = (400, 409, 412, 413, 415, 422)
_tokens: dict[tuple[object, ...], tuple[str, float]] = {}  # each with the time to renew it


class WebSession(requests.Session):
    """It follows no redirect, so a patient's data goes only where the file says. `seconds` is for each wait."""

    def __init__(self, settings: Settings, peer: WebPeer, seconds: float = 60) -> None:
        super().__init__()
        self.peer, self.seconds = peer, seconds
        own = settings.tls if peer.tls else None
        trusted = peer.trusted or (own.trusted if own else None)
        self._tls: dict[str, Any] = {
            "verify": str(trusted) if trusted else True,
            "cert": own and (str(own.certificate), str(own.key)),
        }

    def request(self, method: Any, url: Any, *_: Any, **options: Any) -> requests.Response:
        """Raises PeerError if there is no answer. A token that has ended early is renewed once."""
        answer = self._request(method, url, **options | {"auth": self._credentials()})
        if answer.status_code == HTTPStatus.UNAUTHORIZED and self.peer.token_url:
            _tokens.pop(self._client, None)
            answer.close()
            answer = self._request(method, url, **options | {"auth": self._credentials()})
        return answer

    def reach(self, path: str) -> None:
        """Raises PeerError unless the server itself answers, whatever it says."""
        with self.get(f"{self.peer.url}/{path}", stream=True) as answer:
            if answer.status_code in _GATEWAY_FAULTS:
                self.check(answer)

    def check(self, answer: requests.Response, detail: str = "") -> None:
        """Raises PeerError unless it is a success. The answer's own words may name the patient, and are left out."""
        status = answer.status_code
        if 200 <= status < 300:
            return
        said = f"{self.peer.name} answered with HTTP status {status}{detail}."
        if status in _ABOUT_THE_CONTENT:
            raise Refused(f"{said} Its own log says why.")
        if status in (401, 403):
            raise TurnedAway(f"{said} Check the credentials in this node's file, and their rights there.")
        if status < 400 or status in (404, 405):
            raise TurnedAway(f"{said} Check url in this node's file.")
        raise TurnedAway(said) if status in (429, 503) else PeerError(said)

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        timeout, name = (min(_CONNECT_SECONDS, self.seconds), self.seconds), self.peer.name
        options |= self._tls | {"timeout": timeout, "allow_redirects": False}
        try:
            return super().request(method, url, **options)
        except requests.exceptions.SSLError as error:
            advice = "Check its certificate against `trusted` in this node's file, and whether it needs tls = true"
            raise PeerError(f"TLS with {name} failed. {advice}.") from error
        except requests.RequestException as error:  # its text holds the address, and so perhaps a patient ID
            advice = "Check url in this node's file, and the firewall"
            raise PeerError(f"{name} cannot be reached, stalled or broke off. {advice}.") from error
        except OSError as error:
            raise TurnedAway(f"{name}: a certificate file that this node's file names cannot be read.") from error

    @property
    def _client(self) -> tuple[object, ...]:
        peer = self.peer
        return peer.token_url, peer.client_id, peer.client_secret, peer.scope

    def _credentials(self) -> Any:
        peer = self.peer
        if peer.client_id and peer.client_secret and not peer.token_url:
            return peer.client_id.encode(), peer.client_secret.get_secret_value().encode()
        token = self._token().strip()
        if not (token.isascii() and token.isprintable()):
            raise TurnedAway(f"The token for {peer.name} is not one line of plain text.")

        def bearer(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            return request

        return bearer

    def _token(self) -> str:
        peer = self.peer
        if peer.token_file:
            try:
                return peer.token_file.read_text("utf-8-sig", "replace")
            except OSError as error:
                raise TurnedAway(f"The token_file for {peer.name} cannot be read: {error.strerror}.") from error
        if not (peer.token_url and peer.client_id and peer.client_secret):
            return peer.token.get_secret_value() if peer.token else ""
        token, renew_at = _tokens.get(self._client, ("", 0.0))
        if time.monotonic() < renew_at:
            return token
        client = quote_plus(peer.client_id), quote_plus(peer.client_secret.get_secret_value())  # RFC 6749, 2.3.1
        grant = {"grant_type": "client_credentials", "scope": peer.scope or None}
        answer = self._request("POST", peer.token_url, auth=client, data=grant)
        try:
            granted = answer.json()
            token, life = str(granted["access_token"]), float(granted.get("expires_in") or _USUAL_LIFE_SECONDS)
        except (ValueError, KeyError, TypeError) as error:
            said = f"The token endpoint of {peer.name} gave no token (HTTP status {answer.status_code})"
            raise TurnedAway(f"{said}. Check token_url, client_id, client_secret and scope.") from error
        _tokens[self._client] = token, time.monotonic() + life - _EARLY_SECONDS
        return token
