"""The files in deploy/, each before its own validator, and nginx for real."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import requests
import yaml

from reciting_model import prompt_before, recital
from server import LAUNCH, TIMEOUT_SECONDS, eventually, free_port, serve

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
SESSION_HEADERS = ["X-Claude-Code-Session-Id", "session_id", "session-id", "X-Session-Affinity", "X-OpenWebUI-Chat-Id"]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def check(name, *arguments, **options):
    run = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout + run.stderr


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    return [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]


def test_the_systemd_unit_is_valid_and_confined(tmp_path):
    unit = tmp_path / "tandem.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/tandem/bin/tandem", program("true")))
    assert unit.name not in check("systemd-analyze", "verify", unit)  # It only warns of an unknown setting.
    check("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)


def test_the_dockerfile():
    check("hadolint", DEPLOY / "Dockerfile")


def test_the_compose_file():
    environment = os.environ | {"TANDEM_MODEL": "owner/repo", "TANDEM_API_KEY": "key"}
    services = yaml.safe_load(check("docker-compose", "--file", DEPLOY / "compose.yaml", "config", env=environment))[
        "services"
    ]
    sources = [Path(volume["source"]) for service in services.values() for volume in service["volumes"]]
    assert all(source.exists() for source in sources if DEPLOY in source.parents)
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}


def test_the_kubernetes_manifest():
    assert check("kubernetes-validate", "--strict", DEPLOY / "kubernetes.yaml").count("passed for") == 4


def test_every_setting_is_one_that_the_server_knows():
    known = subprocess.run([*LAUNCH, "--help"], capture_output=True, text=True, check=True).stdout
    text = "".join(
        (DEPLOY / name).read_text() for name in ("tandem.env", "compose.yaml", "kubernetes.yaml", "Dockerfile")
    )
    variables = set(re.findall(r"TANDEM_(\w+)", text)) - {"MODEL", "CUDA", "CUDA_ARCHITECTURES", "BUILD_CACHE"}
    arguments = next(line for line in text.splitlines() if "args: [serve" in line)
    flags = {"--" + name.lower().replace("_", "-") for name in variables} | set(re.findall(r"--[\w-]+", arguments))
    assert flags - set(re.findall(r"--[\w-]+", known)) == set()


def test_prometheus_takes_the_configuration_and_the_dashboards_queries(tmp_path):
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    (folder / "key").write_text("key")
    rules = [{"record": f"query:{index}", "expr": query} for index, query in enumerate(dashboard_queries())]
    (folder / "dashboard.yml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    config = folder / "prometheus.yml"
    config.write_text(config.read_text().replace("/run/secrets/api_key", "key"))
    check("promtool", "check", "config", config)
    check("promtool", "check", "rules", folder / "dashboard.yml")


def test_alerts_fire_for_a_sick_server_only():
    check("promtool", "test", "rules", Path(__file__).with_name("alert_cases.yml"))


def test_alerts_and_the_dashboard_use_documented_metrics():
    queries = (DEPLOY / "prometheus/alerts.yml").read_text() + " ".join(dashboard_queries())
    used = {re.sub("_(bucket|sum)$", "", name) for name in re.findall(r"tandem_\w+", queries)}
    assert used - set(re.findall(r"tandem_\w+", (DEPLOY.parent / "docs/operations.md").read_text())) == set()


@contextlib.contextmanager
def nginx(folder, replicas):
    """Runs deploy/nginx.conf with other addresses, and yields its URL."""
    port = free_port()
    site = (DEPLOY / "nginx.conf").read_text().replace("listen 8000", f"listen 127.0.0.1:{port}")
    for name, replica in zip("ab", replicas, strict=True):
        site = site.replace(f"replica-{name}.example:8080", f"127.0.0.1:{replica.port}")
    paths = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = folder / "nginx.conf"
    # One process, which stays the present user's. nginx looks its user up all the same, and the default may not exist.
    process_settings = f"daemon off; master_process off; user root; pid {folder}/pid;"
    config.write_text(f"{process_settings} events {{}} http {{ access_log off; {paths} {site} }}")
    process = subprocess.Popen([program("nginx"), "-e", "stderr", "-p", folder, "-c", config])
    try:
        assert eventually(lambda: (folder / "pid").exists() or process.poll() is not None)
        assert process.poll() is None
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def test_nginx_keeps_conversations_on_their_replicas_until_one_stops(model, tmp_path):
    def talk(session, turn):
        """Returns the replica's name and the tokens that it had cached."""
        messages = [{"role": "user", "content": f"Session {session}. " * 20}]
        messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}] * turn
        headers = {SESSION_HEADERS[session % len(SESSION_HEADERS)]: f"session-{session}"}
        request = {"messages": messages, "max_tokens": 2}
        response = requests.post(url + "/v1/chat/completions", json=request, headers=headers, timeout=TIMEOUT_SECONDS)
        assert response.ok, response.text
        return response.json()["model"], response.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    sessions = range(25)
    flags = "--backend", "cpu", "--tp", 1, "--no-thinking", "--kv-capacity", 65536, "--model-id"
    with serve(model, *flags, "a") as a, serve(model, *flags, "b") as b, nginx(tmp_path, [a, b]) as url:
        homes = [talk(session, 0)[0] for session in sessions]
        assert set(homes) == {"a", "b"}
        later = [talk(session, 1) for session in sessions]
        assert [home for home, _ in later] == homes
        assert all(cached > 200 for _, cached in later)

        request = {"prompt": prompt_before(1), "max_tokens": 50, "temperature": 0, "stream": True}
        lines = requests.post(url + "/v1/completions", json=request, timeout=TIMEOUT_SECONDS).text.splitlines()
        assert "".join(json.loads(line[6:])["choices"][0]["text"] for line in lines if "{" in line) == recital(1, 50)

        a.process.terminate()
        assert a.process.wait(TIMEOUT_SECONDS) == 0
        assert {talk(session, 2)[0] for session in sessions} == {"b"}
