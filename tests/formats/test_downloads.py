"""Downloads from a server on loopback. No test here resolves another name."""

import base64
import gzip
import socket
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from foldline.formats.io.locations import format_location
from foldline.jobs.inputs.records import load_records
from foldline.jobs.runner import Runner
from foldline.platform.redaction import redact_secrets
from foldline.schemas.errors import InputError

FASTA = b">a\nMKVLAAGIWD\n>b\nWYPHEEQRST\n"
PASSWORDS = ["s3cr3t", "s3@cr3t", "s3/cr3t", "s3#cr3t", "s3?cr3t", "s3:cr3t"]


class ReplyHandler(BaseHTTPRequestHandler):
    """Sends the server's reply for a path, and then closes the connection."""

    def do_GET(self):
        self.server.authorizations.append(self.headers.get("Authorization"))
        status, headers, body = self.server.replies.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def resolved_hosts(monkeypatch):
    """The host names that were looked up. Only 127.0.0.1 reaches the real resolver."""
    hosts = []
    resolve_address = socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **keywords):
        hosts.append(host)
        if host != "127.0.0.1":
            raise socket.gaierror(f"{host} is unknown")
        return resolve_address(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    return hosts


@pytest.fixture
def start_server():
    servers = []

    def start_with_replies(replies):
        server = ThreadingHTTPServer(("127.0.0.1", 0), ReplyHandler)
        server.replies = replies
        server.authorizations = []
        server.address = f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start_with_replies
    for server in servers:
        server.shutdown()
        server.server_close()


def download_ids(url):
    return load_records(Runner(), url).ids


@pytest.mark.parametrize(
    "reply",
    [
        (200, {"Content-Length": len(FASTA)}, FASTA[:-5]),
        (200, {"Content-Length": len(FASTA)}, b""),
        (200, {"Content-Length": 300_000 * len(FASTA)}, FASTA * 20_000),
        (200, {"Transfer-Encoding": "chunked"}, b"%x\r\n%s\r\n" % (len(FASTA), FASTA)),
        (206, {"Content-Range": "bytes 0-9/28", "Content-Length": 10}, FASTA[:10]),
    ],
    ids=["within a sequence", "no body", "large", "chunked", "partial content"],
)
def test_a_truncated_download_stores_nothing(start_server, workspace, reply):
    server = start_server({"/a.fa": reply})
    with pytest.raises(InputError, match=r"a\.fa: .*the download is truncated"):
        workspace.ingest("d", f"http://{server.address}/a.fa", skip_invalid=True)
    assert workspace.store.datasets.list_versions() == []


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("page_format", [">p{0}\nMKVW", "Entry\tSequence\np{0}\tMKVW"], ids=["fasta", "table"])
def test_every_page_is_read(start_server, compress, page_format):
    server = start_server({})
    links = [
        f'<http://{server.address}/search?fields=a,b&cursor=2>; rel="next"',
        '</search>; rel="prev", </search?cursor=3>; title="more"; rel=next',
        '</search>; rel="first"',
    ]
    paths = ["/search", "/search?fields=a,b&cursor=2", "/search?cursor=3"]
    for index, (path, link) in enumerate(zip(paths, links, strict=True)):
        server.replies[path] = (200, {"Link": link}, compress(page_format.format(index).encode()))
    assert download_ids(f"http://{server.address}/search") == ["p0", "p1", "p2"]


@pytest.mark.parametrize(
    ("target", "message"), [("/missing", "404"), ("/a.fa", "cycle"), ("{file_url}", "not an HTTP URL")]
)
def test_an_unusable_next_page_is_an_error(start_server, tmp_path, target, message):
    (tmp_path / "local.fa").write_bytes(FASTA)
    link = f'<{target.format(file_url=(tmp_path / "local.fa").as_uri())}>; rel="next"'
    server = start_server({"/a.fa": (200, {"Link": link}, FASTA)})
    with pytest.raises(InputError, match=message):
        download_ids(f"http://{server.address}/a.fa")


def test_credentials_are_sent_only_to_the_original_server(start_server, workspace):
    other_server = start_server({"/c.fa": (200, {}, b">c\nMKVW")})
    server = start_server(
        {
            "/a.fa?token=s3cr3t": (302, {"Location": "/b.fa"}, b""),
            "/b.fa": (200, {"Link": f'<http://{other_server.address}/c.fa>; rel="next"'}, FASTA),
        }
    )
    assert workspace.ingest("d", f"http://me:s3%40cr3t@{server.address}/a.fa?token=s3cr3t")["proteins"] == 3
    assert server.authorizations == [f"Basic {base64.b64encode(b'me:s3@cr3t').decode()}"] * 2
    assert other_server.authorizations == [None]
    assert workspace.store.datasets.get_entry("d").info["sources"] == [f"http://{server.address}/a.fa"]


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("port", ["", ":8443"])
@pytest.mark.parametrize("scheme", ["http", "https", "ftp", "s3", "simplecache::https"])
def test_a_password_reaches_neither_errors_nor_the_resolver(resolved_hosts, scheme, port, password):
    url = f"{scheme}://me:{password}@data.invalid{port}/a.fa"
    with pytest.raises(InputError) as raised:
        download_ids(url)
    assert "cr3t" not in "".join(traceback.format_exception(raised.value))
    assert set(resolved_hosts) <= {"data.invalid"}
    assert format_location(url) == f"{scheme}://data.invalid{port}/a.fa"
    assert redact_secrets(f"reading {url} failed") == f"reading {scheme}://***@data.invalid{port}/a.fa failed"


def test_an_at_sign_in_a_path_is_no_password(start_server):
    server = start_server({"/set@2/a.fa": (200, {}, FASTA)})
    assert download_ids(f"http://{server.address}/set@2/a.fa") == ["a", "b"]
