from bandstand.runtime.session.feature import Feature


class Notes(Feature):
    pass
