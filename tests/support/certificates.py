"""Certificates for tests of TLS."""

import subprocess


def _certify(folder, name, *options):
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-days", "2", "-subj", f"/CN={name}", "-out", certificate, "-keyout", key]
    subprocess.run([*command, *options], check=True, capture_output=True)
    return certificate, key


class Authority:
    """A new certificate authority. `file` is what clients trust."""

    def __init__(self, folder, name="authority"):
        folder.mkdir(parents=True, exist_ok=True)
        self.file, self._key = _certify(folder, name)

    def issue(self, host="IP:127.0.0.1"):
        """Returns traind's flags for a certificate, which replaces the last."""
        certificate, key = _certify(
            self.file.parent,
            "server",
            *("-CA", self.file, "-CAkey", self._key),
            *("-addext", f"subjectAltName={host}", "-addext", "basicConstraints=CA:FALSE"),
        )
        return {"tls-cert": certificate, "tls-key": key}
