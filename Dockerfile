FROM python:3.11-slim
ENV FAIRHOURS_DATA=/data PYTHONUNBUFFERED=1
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && useradd --system --create-home fairhours \
    && install -d -o fairhours -m 700 /data
USER fairhours
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["fairhours"]
CMD ["serve", "--host", "0.0.0.0"]
