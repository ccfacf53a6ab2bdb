"""The server's throughput with many clients against the command line's, and its memory over many requests."""

import argparse
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from common import HARKEN, first, run, utterances, write_manifest

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("--seconds", type=float, default=900, help="of audio, for the throughput")
parser.add_argument("--short", help="a corpus of short clips, for the memory")
parser.add_argument("--requests", type=int, default=2000)
parser.add_argument("--clients", type=int, default=20)
arguments = parser.parse_args()
paths = [Path(row.audio).resolve() for row in first(utterances(arguments.corpus), arguments.seconds)]
with tempfile.TemporaryDirectory() as folder:
    alone, whole = (
        run(*HARKEN, "transcribe", write_manifest(own, Path(folder, "a.jsonl")), "-f", "jsonl")
        for own in (paths[:1], paths)
    )
with subprocess.Popen([*HARKEN, "serve", "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
    try:
        client = httpx.Client(base_url=re.search(r"http\S+", server.stderr.readline())[0], timeout=600)

        def send(files):
            def one(path):
                response = client.post("/v1/audio/transcriptions", files={"file": Path(path).read_bytes()})
                return response.raise_for_status().json()["text"]

            with ThreadPoolExecutor(arguments.clients) as pool:
                return list(pool.map(one, files))

        send(paths[:1])
        started, texts = time.perf_counter(), send(paths)
        seconds, working = time.perf_counter() - started, whole.seconds - alone.seconds
        print(f"command line {whole.seconds:.1f} s, or {working:.1f} s without its start; server {seconds:.1f} s")
        print(f"throughput {working / seconds:.0%} of the latter; same texts: {texts == whole.texts}")
        short = [row.audio for row in utterances(arguments.short or arguments.corpus)]
        for done in range(0, arguments.requests, 250):
            send([short[number % len(short)] for number in range(done, done + 250)])
            print(f"{done + 250} requests: {psutil.Process(server.pid).memory_info().rss / 1e6:.0f} MB", flush=True)
    finally:
        server.terminate()
