import io

from bpdsl.inference.results import Comparison, Trial
from bpdsl.report.comparison import write_comparison
from bpdsl.report.output import Output


def test_its_csv_is_spelt_as_all_others_are():
    trials = (
        Trial("bp", 0.1 + 0.2, converged=True, log_z=-1.5),
        Trial("ep", error="=1+1 is not real, but bool"),
    )
    file = io.BytesIO()
    write_comparison(Comparison(None, trials), "csv", Output(file))
    assert file.getvalue().decode().splitlines()[1:] == [
        "bp,0.3,false,true,false,,,-1.5,,,,,",
        """ep,,false,,false,,,,,,,"'=1+1 is not real, but bool",""",
    ]
