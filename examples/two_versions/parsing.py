import random
import tomllib

from metewand_worker import Evaluation


def document(context):
    """A lock file of the kind that package managers write."""
    rng = random.Random(context.seed)
    return "\n".join(
        f'[[package]]\nname = "package-{number}"\nsize = {rng.randrange(10**7)}\n'
        f'needs = [{{ name = "package-{rng.randrange(1000)}", optional = false }}]\n'
        for number in range(context.parameters["packages"])
    )


class Parse:
    def prepare(self, text, context):
        import tomli  # here, since only the locked environments have it

        self.loads, self.text = tomli.loads, text

    def execute(self):
        return self.loads(self.text)


def evaluate(text, result, context):
    return Evaluation({}, "reached" if result == tomllib.loads(text) else "invalid")
