"""Clients that hang up or stall, over real HTTP. The server runs here, so its work is counted."""

import contextlib
import dataclasses
import http.client
import json
import select
import socket
import threading
import time
import unittest.mock

import pytest

from transformer.inference.searcher import Searcher
from transformer.serving import api, batching, connections, languages, routes, sockets, web
from transformer.storage.runs import Direction
from transformer.translation.translator import Translator

DOG, HUND = "The dog sleeps.", "Der Hund schläft."
LONG = "The old man sees a small cat behind the house, because two young dogs follow a red bird."
HEAD = b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
ROWS, AT_ONCE, WAITING = 4, 32, 8


@pytest.fixture(scope="module")
def address(translator):
    config = translator.config.replace({"model.max_length": 64, "decode.batch_size": ROWS})
    model = Translator(
        dataclasses.replace(translator.trained, config=config, params=translator.params)
    )
    (pair,) = languages.served_pairs(model.trained, "model", Direction(None, None, None), None)
    with (
        batching.batched([routes.job_for(model, pair, None, {})]) as (job,),
        sockets.bound("127.0.0.1", 0, has_key=False) as listener,
    ):
        route = routes.Route(pair.source, pair.target, job)
        with unittest.mock.patch.object(web, "MAX_WAITING", WAITING):
            application = web.application([route], web.ServerSettings(None, 20_000, AT_ONCE))
        server = sockets.server_for(application)
        listener.listen()
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield listener.getsockname()
        server.should_exit = True
        thread.join()


class Work:
    """Counts what the server does, and can hold its pools at one of their pauses."""

    def __init__(self):
        self.begun, self.ended = [], []  # HTTP requests.
        self.searched = []  # The sentences whose searches ran to their ends.
        self.should_hold, self.held_queues = lambda waiting: False, []
        self.is_held, self.release = threading.Event(), threading.Event()

    def pause(self, waiting):
        if self.should_hold(waiting):
            self.held_queues.append(waiting)
            self.is_held.set()
            self.release.wait()


@pytest.fixture
def work(address, monkeypatch):
    work, real_search, real_answer = Work(), Searcher.search, api.answer

    def search(searcher, waiting, *rest):
        work.pause(waiting)
        for finished in real_search(searcher, waiting, *rest):
            work.searched += [request for (_, request), _ in finished]
            yield finished
            work.pause(waiting)

    def answer(query, detector):
        work.begun.append(query)
        try:
            return real_answer(query, detector)
        finally:
            work.ended.append(query)

    monkeypatch.setattr(Searcher, "search", search)
    monkeypatch.setattr(api, "answer", answer)
    yield work
    work.release.set()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "The server never got there."
        time.sleep(0.005)


def send(address, q, **fields):
    connection = socket.create_connection(address, timeout=60)
    body = json.dumps({"q": q, "source": "en", "target": "de", **fields}).encode()
    connection.sendall(HEAD + b"Content-Length: %d\r\n\r\n" % len(body) + body)
    return connection


def receive(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def translate(address, q):
    with send(address, q) as connection:
        return receive(connection)[1]["translatedText"]


def hang_up(clients, work):
    """Closes the connections, and lets the pools go on once their requests have ended."""
    assert work.is_held.wait(60)
    ended = len(work.ended) + len(clients)
    for client in clients:
        client.close()
    wait_until(lambda: len(work.ended) == ended)
    work.release.set()


def test_the_queued_work_of_clients_that_hang_up_is_dropped(address, work):
    work.should_hold = lambda waiting: True
    leaving = [send(address, f"{LONG}\n" * 50) for _ in range(20)]
    leaving += [send(address, f"<p>{LONG}</p>" * 3, format="html") for _ in range(10)]
    with send(address, f"{DOG}\n" * 3) as staying:
        wait_until(lambda: len(work.begun) == 31)
        hang_up(leaving, work)
        assert receive(staying)[1]["translatedText"] == f"{HUND}\n" * 3
    assert translate(address, DOG) == HUND
    assert len(work.searched) == 4


def test_a_sentence_under_way_loses_its_row(address, work):
    work.should_hold = lambda waiting: not waiting  # The sentence has left the queue for a row.
    hang_up([send(address, LONG)], work)
    assert translate(address, [DOG, LONG])[0] == HUND
    assert len(work.searched) == 2


def test_second_searches_are_dropped_too(address, work):
    line = "The dog {0} sees {1} a {2} cat."  # The model has never learned to keep placeholders.
    translate(address, line)
    searches = len(work.searched)
    assert searches > 1

    work.searched.clear()
    work.should_hold = lambda waiting: work.searched
    client = send(address, line)
    wait_until(lambda: any(work.held_queues))  # The second search waits for a row.
    hang_up([client], work)
    translate(address, line)
    assert len(work.searched) == 1 + searches


def test_requests_wait_for_their_turn_and_only_a_full_queue_refuses(address, work):
    work.should_hold = lambda waiting: True
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(send(address, DOG)) for _ in range(AT_ONCE + WAITING + 1)]
        (refused,), _, _ = select.select(clients, [], [], 60)
        assert receive(refused)[0] == 429
        wait_until(lambda: len(work.begun) == AT_ONCE)
        work.release.set()
        clients.remove(refused)
        assert {receive(client)[1]["translatedText"] for client in clients} == {HUND}


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(connections, "TIMEOUT_SECONDS", 0.5)


def is_closed_while_sending(connection, trickle):
    """Returns whether the server closes a connection on which `trickle` is sent again and again."""
    with contextlib.suppress(ConnectionError):
        for _ in range(600):
            connection.sendall(trickle)
            if select.select([connection], [], [], 0.05)[0] and not connection.recv(4096):
                break
        else:
            return False
    return True


@pytest.mark.parametrize(
    ("start", "trickle"),
    [
        pytest.param(b"", b"", id="nothing"),
        pytest.param(HEAD, b"", id="half of the headers"),
        pytest.param(HEAD + b"Slow: ", b"x", id="endless headers"),
        pytest.param(b"GET /health HTTP/1.1\r\nHost: a\r\n\r\nGET /", b"x", id="second request"),
        pytest.param(HEAD + b"Content-Length: 9999\r\n\r\n", b" ", id="endless body"),
        pytest.param(HEAD + b"Content-Length: 999999999\r\n\r\n", b" ", id="refused body"),
    ],
)
def test_a_connection_that_stalls_is_closed(address, short_timeout, start, trickle):
    with socket.create_connection(address) as connection:
        connection.sendall(start)
        assert is_closed_while_sending(connection, trickle)


def test_a_body_that_stalls_gets_a_status(address, short_timeout):
    with socket.create_connection(address, timeout=60) as connection:
        connection.sendall(HEAD + b"Content-Length: 10\r\n\r\n{")
        assert receive(connection)[0] == 408


def test_an_answer_may_take_longer_than_the_timeout(address, work, short_timeout):
    work.should_hold = lambda waiting: True
    with send(address, DOG) as patient:
        assert work.is_held.wait(60)
        with socket.create_connection(address) as later:
            assert is_closed_while_sending(later, b"")
        work.release.set()
        assert receive(patient)[1]["translatedText"] == HUND
