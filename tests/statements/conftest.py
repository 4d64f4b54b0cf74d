import pytest

from tests.support.cluster import QueryFailed


class Sql:
    """Runs statements in one dataset."""

    def __init__(self, cluster, dataset):
        self.cluster, self.dataset = cluster, dataset

    def __call__(self, text, **fields):
        return self.cluster.rows(text, dataset=self.dataset, **fields)

    def query(self, text, **fields):
        return self.cluster.query(text, dataset=self.dataset, **fields)

    def affected(self, text):
        return self.query(text)["affected_rows"]

    def bytes(self, text):
        return self.query(text, dry_run=True)["stats"]["bytes_scanned"]

    def fails(self, text, message, **fields):
        with pytest.raises(QueryFailed, match=message) as caught:
            self(text, **fields)
        return caught.value

    def job(self, text, **settings):
        from google.cloud.bigquery import QueryJobConfig

        config = QueryJobConfig(default_dataset=f"keyaki.{self.dataset}", **settings)
        job = self.cluster.bigquery.query(text, job_config=config, job_retry=None)
        job.result()
        return job

    def id(self, table):
        return f"keyaki.{self.dataset}.{table}"

    def table(self, name):
        return self.cluster.bigquery.get_table(self.id(name))


@pytest.fixture
def sql(cluster, dataset):
    return Sql(cluster, dataset)


@pytest.fixture(scope="module")
def module_sql(cluster):
    return Sql(cluster, cluster.dataset())
