"""Certificates shaped like Swarm's, for tests that have no node. Node tests use Swarm's own."""

import atexit
import datetime
import functools
import shutil
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from agent.model.snapshot import Membership

MANAGER = "id-manager"
_PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="swarm-certificates-"))
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "swarm-ca")])
        self.root = self._sign(self._name, self._key, x509.BasicConstraints(True, None))

    def node(self, node_id, role="worker", address="", also=()):
        """A node with a new key. `also` are more ids that its certificate is good for."""
        key, unit = ec.generate_private_key(ec.SECP256R1()), f"swarm-{role}"
        fields = {NameOID.ORGANIZATIONAL_UNIT_NAME: unit, NameOID.COMMON_NAME: node_id}
        subject = x509.Name([x509.NameAttribute(*field) for field in fields.items()])
        names = x509.SubjectAlternativeName([x509.DNSName(n) for n in (unit, node_id, *also)])
        folder = Path(tempfile.mkdtemp(dir=self._folder), "swarm/certificates")
        folder.mkdir(parents=True)
        pem = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (folder / "swarm-node.key").write_bytes(pem.replace(b"\n", b"\nkek-version: 1\n\n", 1))
        (folder / "swarm-node.crt").write_text(self._sign(subject, key, names))
        (folder / "swarm-root-ca.crt").write_text(self.root)
        is_manager = role == "manager"
        managers = ((MANAGER, "127.0.0.100"),)
        root = self.root if is_manager else ""
        return Membership(node_id, address, is_manager, managers, str(folder), root)

    def _sign(self, subject, key, extension):
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        signed = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(_PEM).decode()


@functools.cache
def authority():
    """That of the swarm in which all of a test's agents are."""
    return Authority()


@functools.cache
def manager():
    return authority().node(MANAGER, "manager")
