import subprocess
import sys


def test_loading_train_searches_for_no_cycles_and_leaves_the_collector_as_it_was():
    program = """
import gc, stforecast
gc.collect()
searches = []
gc.callbacks.append(lambda *_: searches.append(1))
stforecast.train
assert not searches and gc.isenabled() and not gc.get_freeze_count()
gc.disable()
stforecast.predict
assert not gc.isenabled()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
