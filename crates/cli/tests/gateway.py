"""TLS and passwords in front of a registry. It is down while the file `down` exists.

While the file `limited` exists, it answers every eighth request with 429.
"""

import http.client
import itertools
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

REGISTRY = urlsplit(sys.argv[1])
REQUESTS = itertools.count(1)


class Gateway(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = 503, b""
        if self.headers["Authorization"] not in ("Bearer hush", "Basic YXBwOmh1c2g="):
            status = 401
        elif Path("limited").exists() and next(REQUESTS) % 8 == 0:
            status = 429
        elif not Path("down").exists():
            connection = http.client.HTTPConnection(REGISTRY.netloc)
            headers = {"Content-Type": "application/json"}
            connection.request(self.command, REGISTRY.path + self.path, body, headers)
            response = connection.getresponse()
            status, answer = response.status, response.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST


tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="c.pem")
tls.load_cert_chain("c.pem", "k.pem")
tls.verify_mode = ssl.CERT_OPTIONAL
server = ThreadingHTTPServer(("127.0.0.1", 0), Gateway)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(f"listening at https://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
server.serve_forever()
