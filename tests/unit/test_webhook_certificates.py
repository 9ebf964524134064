from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store
from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.webhook.certificates import AUTHORITY_LIFETIME, SETTLING_TIME, Certificates

START = datetime(2030, 1, 1, tzinfo=UTC)
NAMES = ["webhook.system.svc"]


def verify(served, published, now, name=NAMES[0]):
    """As the API server would, with `published`'s bundle. Raises if it would not trust `served`."""
    store = Store(x509.load_pem_x509_certificates(published.to_files()["ca.crt"]))
    verifier = PolicyBuilder().store(store).time(now).build_server_verifier(x509.DNSName(name))
    verifier.verify(served.server.certificate, [])


def run_until(moment):
    certificates, now = Certificates.issue(NAMES, START), START
    while now < moment:
        now = min(now + timedelta(days=30), moment)
        certificates = certificates.renewed(NAMES, now)
    return certificates


def test_nothing_changes_before_two_thirds_of_the_lifetime():
    issued = Certificates.issue(NAMES, START)
    assert issued.renewed(NAMES, START + timedelta(days=240)).to_files() == issued.to_files()
    later = issued.renewed(NAMES, START + timedelta(days=245))
    assert later.server.certificate != issued.server.certificate
    assert later.to_files()["ca.crt"] == issued.to_files()["ca.crt"]


@given(st.lists(st.timedeltas(timedelta(seconds=1), timedelta(days=30)), min_size=2, max_size=12))
def test_a_replica_one_step_behind_or_ahead_is_trusted_throughout_a_change_of_authority(steps):
    now = START + AUTHORITY_LIFETIME * 2 / 3 - timedelta(days=1)
    before = run_until(now)
    for step in steps:
        now += step
        after = Certificates.from_files(before.renewed(NAMES, now).to_files())
        verify(before, after, now)
        verify(after, before, now)
        before = after


def test_a_new_authority_signs_once_settled_and_the_old_one_leaves_when_it_expires():
    now = START + AUTHORITY_LIFETIME * 2 / 3
    old = run_until(now - timedelta(days=1))
    both = old.renewed(NAMES, now)
    assert (both.retired, both.server) == ((old.authority.certificate,), old.server)
    switched = both.renewed(NAMES, now + SETTLING_TIME)
    switched.server.certificate.verify_directly_issued_by(both.authority.certificate)
    assert switched.renewed(NAMES, START + AUTHORITY_LIFETIME).retired == ()


@pytest.mark.parametrize("years", [-1, 2, 7, 30])
def test_certificates_work_at_once_however_long_the_operator_was_away(years):
    now = START + timedelta(days=365 * years)
    renewed = Certificates.issue(NAMES, START).renewed(NAMES, now)
    verify(renewed, renewed, now)


def test_replicas_with_different_names_agree_on_a_certificate_for_both():
    both = Certificates.issue(NAMES, START).renewed(["other.example"], START)
    assert both.renewed(NAMES, START).to_files() == both.to_files()
    for name in (*NAMES, "other.example"):
        verify(both, both, START, name)


@pytest.mark.parametrize("name", ["ca.crt", "ca.key", "tls.crt", "tls.key"])
def test_a_missing_damaged_or_mismatched_file_is_noticed(name):
    files, others = (Certificates.issue(NAMES, START).to_files() for _ in range(2))
    assert Certificates.from_files(files).to_files() == files
    assert Certificates.from_files(files | {name: b"damaged"}) is None
    assert Certificates.from_files(files | {name: others[name]}) is None
    del files[name]
    assert Certificates.from_files(files) is None
