"""SASL authentication for Kafka: passwords, OAuth and AWS IAM."""

import base64
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any, Protocol
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import msgspec
from kafka.net.sasl import register_sasl_mechanism
from kafka.net.sasl.msk import SaslMechanismAwsMskIam
from kafka.net.sasl.oauth import AbstractTokenProvider

from coclick.errors import CoclickError, UnavailableError


class SaslAuth(Protocol):
    # The settings that the error message tells the user to check if authentication fails.
    settings_hint: str

    def get_client_options(self) -> dict[str, Any]:
        """Return the SASL options for a new client.

        Raises credential errors here, since the client would only log them on its I/O thread.
        """


@dataclass
class PasswordAuth:
    mechanism: str
    user: str
    password: str = field(repr=False)
    settings_hint: str = "--kafka-user and --kafka-password"

    def get_client_options(self) -> dict[str, Any]:
        return {
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }


class _TokenResponse(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class OAuthBearerAuth(AbstractTokenProvider):  # type: ignore[misc]
    """OAUTHBEARER with tokens from the client credentials grant (RFC 6749, section 4.4)."""

    settings_hint = "that it trusts the token's issuer and audience, and --kafka-oauth-scope"

    def __init__(
        self,
        url: str,
        client_id: str,
        client_secret: str,
        scope: str | None,
        extensions: Mapping[str, str],
    ) -> None:
        self._url, self._extensions = url, extensions
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._basic_credentials = base64.b64encode(
            f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()
        )
        self._token, self._renew_at, self._lock = "", 0.0, threading.Lock()

    def get_client_options(self) -> dict[str, Any]:
        self.token()
        return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": self}

    def extensions(self) -> Mapping[str, str]:
        return self._extensions

    def token(self) -> str:
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                response = self._fetch_token()
                self._token, self._renew_at = response.access_token, now + response.expires_in / 2
            return self._token

    def _fetch_token(self) -> _TokenResponse:
        request = Request(self._url, urlencode(self._form).encode())
        # The client secret must not follow a redirect to another host.
        request.add_unredirected_header(
            "Authorization", f"Basic {self._basic_credentials.decode()}"
        )
        try:
            with urlopen(request, timeout=4) as response:
                # Not strict, because some issuers send `expires_in` as a string.
                return msgspec.json.decode(response.read(), type=_TokenResponse, strict=False)
        except HTTPError as error:
            if error.code >= 500 or error.code == 429:
                raise UnavailableError(
                    f"--kafka-oauth-url is temporarily unavailable ({error})"
                ) from None
            raise CoclickError(
                f"--kafka-oauth-url rejected the token request ({error}): check it,"
                " --kafka-user, --kafka-password and --kafka-oauth-scope"
            ) from None
        except (OSError, HTTPException) as error:
            raise UnavailableError(
                f"cannot reach --kafka-oauth-url ({error}): start it, or check the URL"
            ) from None
        except msgspec.DecodeError:
            raise CoclickError(
                "--kafka-oauth-url returned no access_token: set it to the token endpoint"
            ) from None


def create_aws_session() -> Any:
    """Return a botocore session whose role session name defaults to a constant.

    botocore's default contains the time, and MSK rejects a re-authentication under another name.
    """
    from botocore.session import Session

    session = Session()
    profiles = session.full_config["profiles"]
    profiles.setdefault("default", {})
    for profile in profiles.values():
        profile.setdefault("role_session_name", "coclick")
    return session


class _AwsIamMechanism(SaslMechanismAwsMskIam):  # type: ignore[misc]
    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self._boto_session_cls = create_aws_session


register_sasl_mechanism("AWS_MSK_IAM", _AwsIamMechanism, overwrite=True)


class AwsIamAuth:
    """Amazon MSK's IAM authentication, using the credentials that botocore resolves."""

    settings_hint = "the AWS credentials, their IAM policy and AWS_DEFAULT_REGION"

    def get_client_options(self) -> dict[str, Any]:
        try:
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise CoclickError("AWS_MSK_IAM needs an extra: pip install 'coclick[msk]'") from None
        try:
            if not (session := create_aws_session()).get_config_variable("region"):
                raise CoclickError("AWS_MSK_IAM needs the cluster's region: set AWS_DEFAULT_REGION")
            if not (credentials := session.get_credentials()):
                raise CoclickError("AWS_MSK_IAM found no AWS credentials: set them, or give a role")
            credentials.get_frozen_credentials()
        except (BotoCoreError, ClientError) as error:
            raise UnavailableError(f"cannot get AWS credentials ({error})") from None
        return {"sasl_mechanism": "AWS_MSK_IAM"}
