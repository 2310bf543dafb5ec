"""MinIO over TLS, with a certificate from an authority that only these tests know."""

import base64
import datetime as dt
import ipaddress
import os
import types

import botocore.session
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import shardkeep as sk
from support.helpers import assert_same

from . import servers
from .trees import large, small

PEM = serialization.Encoding.PEM
CREDENTIALS = {"aws_access_key_id": servers.ACCESS_KEY, "aws_secret_access_key": servers.SECRET_KEY}


def issue_certificates(folder):
    """Writes the server's files as MinIO names them, and returns the authority's."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = dt.datetime.now(dt.UTC), dt.timedelta(days=1)
    issuer = x509.Name.from_rfc4514_string("CN=Test authority")

    def certificate(subject, public_key, *extensions):
        builder = x509.CertificateBuilder(
            issuer, subject, public_key, x509.random_serial_number(), now - day, now + day
        )
        # Python 3.13 and later insist on these, on the key's usage, and on critical constraints.
        own_id = x509.SubjectKeyIdentifier.from_public_key(public_key)
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
        for extension in (own_id, issuer_id, *extensions):
            is_critical = isinstance(extension, x509.BasicConstraints)
            builder = builder.add_extension(extension, critical=is_critical)
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(PEM)

    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    (folder / "certs").mkdir()
    (folder / "certs/public.crt").write_bytes(
        certificate(x509.Name.from_rfc4514_string("CN=MinIO"), key.public_key(), loopback)
    )
    (folder / "certs/private.key").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    signs_only = x509.KeyUsage(*5 * [False], True, True, False, False)
    own = certificate(
        issuer, authority_key.public_key(), x509.BasicConstraints(True, None), signs_only
    )
    (folder / "authority.pem").write_bytes("# Prüfstelle\n".encode() + own)
    return folder / "authority.pem"


@pytest.fixture(scope="module")
def tls_service(tmp_path_factory):
    if not (minio := servers.find_minio()):
        pytest.skip("needs MinIO")
    folder = tmp_path_factory.mktemp("tls")
    authority = issue_certificates(folder)
    (folder / "data/lab").mkdir(parents=True)
    with servers.Documents() as service:
        environment = servers.isolated_environment(service.address)
        with servers.s3_server(folder, minio, environment, authority) as address:
            yield types.SimpleNamespace(
                url=f"https://{address}", authority=authority, folder=folder
            )


@pytest.fixture
def tls(tls_service, metadata_service):
    os.environ.update({name.upper(): value for name, value in CREDENTIALS.items()})
    os.environ.update(AWS_ENDPOINT_URL=tls_service.url, NO_PROXY="127.0.0.1")
    return tls_service


@pytest.mark.parametrize("how", ["text", "bytes", "file", "variable", "unchecked"])
@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_every_kind_of_request_trusts_a_private_authority(tls, how, logged):
    options = {
        "text": {"root_certificate": tls.authority.read_text()},
        "bytes": {"root_certificate": tls.authority.read_bytes()},
        "file": {"root_certificate": str(tls.authority)},
        "unchecked": {"allow_invalid_certificates": True},
    }.get(how)
    if how == "variable":
        os.environ["AWS_CA_BUNDLE"] = str(tls.authority)
    sk.save(f"s3://lab/{how}", small(), storage_options=options)
    sk.save(f"s3://lab/{how}", large(mib=12), overwrite=True, storage_options=options)
    assert_same(sk.load(f"s3://lab/{how}", storage_options=options), large(mib=12))
    assert logged() == []


def test_an_unknown_authority_is_refused_at_once_with_advice(tls):
    with pytest.raises(sk.StorageError, match=r"InvalidCertificate.*root_certificate$"):
        sk.save("s3://lab/untrusted", small())
    for certificate, says in [(b"nonsense", "PEM format"), (tls.folder / "none", "No such file")]:
        with pytest.raises(ValueError, match=says):
            sk.load("s3://lab/untrusted", storage_options={"root_certificate": certificate})


def test_parts_are_encrypted_with_the_customers_key_and_have_checksums(tls):
    options = {
        "root_certificate": tls.authority,
        "server_side_encryption": "sse-c",
        "sse_customer_key_base64": base64.b64encode(bytes(range(32))).decode(),
        "checksum_algorithm": "SHA256",
    }
    sk.save("s3://lab/secret", large(mib=12), storage_options=options)
    assert_same(sk.load("s3://lab/secret", storage_options=options), large(mib=12))
    client = botocore.session.Session().create_client("s3", verify=str(tls.authority))
    listed = client.list_objects_v2(Bucket="lab", Prefix="secret/d/")["Contents"]
    with pytest.raises(client.exceptions.ClientError, match="Server Side Encryption"):
        client.get_object(Bucket="lab", Key=max(listed, key=lambda each: each["Size"])["Key"])
