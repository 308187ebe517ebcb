"""Runs the command with the backend of tests/support/faulty_main.cpp."""

from support.command import twinrun_json


def faulty(node, *args, fault="scale", rewrite="", run=twinrun_json, **options):
    environment = {"TWINRUN_FAULTY_NODE": node or "", "TWINRUN_FAULT": fault, "TWINRUN_FAULTY_REWRITE": rewrite}
    return run(*args, "--backend", "faulty", program="twinrun-faulty", env=environment, **options)
